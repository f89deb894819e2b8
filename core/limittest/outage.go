package limittest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// outage is a Rig's switch.
type outage struct {
	down atomic.Bool
	// given has the counters that the fallback has taken over.
	given sync.Map
}

// switchedStore is the memory store, shortcut included, with a switch that makes it fail.
type switchedStore struct {
	memstore.Store
	*outage
}

func (s switchedStore) Open(env store.Env) (store.Counters, error) {
	counters, err := s.Store.Open(env)
	memory, _ := counters.(guard.Memory)
	return switchedCounters{counters, memory, s.outage}, err
}

type switchedCounters struct {
	store.Counters
	memory guard.Memory
	*outage
}

func (c switchedCounters) Apply(ctx context.Context, verb store.Verb, ops []store.Op) error {
	// A slot that is freed in an outage would come back by expiry.
	if !c.down.Load() || verb == store.Adjust && ops[0].Rule.Algorithm == lease.Count {
		return c.Counters.Apply(ctx, verb, ops)
	}
	return errors.New("limittest: the store is switched off")
}

func (c switchedCounters) TakeKnown(p *store.Policy, hash uint64, rule *algorithm.Rule, cost int64) (free, reset, wait, stamp, now int64, allowed, known bool) {
	if c.down.Load() {
		return 0, 0, 0, 0, 0, false, false
	}
	return c.memory.TakeKnown(p, hash, rule, cost)
}

// Stored gives each counter once per outage, as a last answer is given once.
func (c switchedCounters) Stored(ops []store.Op) {
	c.memory.Stored(ops)
	for i := range ops {
		if _, again := c.given.LoadOrStore(keyhash.Of(ops[i].Counter, ops[i].Key), true); again {
			ops[i].Outcome = algorithm.Outcome{Result: algorithm.Result{Remaining: ops[i].Rule.Capacity}}
		}
	}
}
