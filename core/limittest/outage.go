package limittest

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

var errSwitchedOff = fmt.Errorf("%w: limittest: the store is switched off", store.ErrNotRun)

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
		return errSwitchedOff
	}
	return c.Counters.Apply(ctx, verb, ops)
}

// Unswitched implements counting.Switched.
func (c switchedCounters) Unswitched() store.Counters { return c.Counters }
