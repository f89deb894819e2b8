package limittest

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

var errSwitchedOff = fmt.Errorf("%w: limittest: the store is switched off", store.ErrNotRun)

// switchedStore is the memory store with a switch that makes it fail. The engine treats it as
// any shared store, so an outage is a real one.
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

// BelongsToOneProcess lets the engine keep overrides by itself, as it does in memory.
func (switchedCounters) BelongsToOneProcess() {}
