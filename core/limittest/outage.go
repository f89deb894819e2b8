package limittest

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// switchedStore is the memory store with a switch that makes it fail.
type switchedStore struct {
	memstore.Store
	down *atomic.Bool
}

func (s switchedStore) Open(env store.Env) (store.Counters, error) {
	counters, err := s.Store.Open(env)
	return switchedCounters{counters, s.down}, err
}

type switchedCounters struct {
	store.Counters
	down *atomic.Bool
}

func (c switchedCounters) Apply(ctx context.Context, verb store.Verb, ops []store.Op) error {
	if c.down.Load() {
		return errors.New("limittest: the store is switched off")
	}
	return c.Counters.Apply(ctx, verb, ops)
}

// Unswitched implements counting.Switched.
func (c switchedCounters) Unswitched() store.Counters { return c.Counters }
