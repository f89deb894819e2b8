package store_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

// mapStore is a whole store, on nothing but this package and package algorithm. One on a database
// takes the same steps, with that database's locks, and also sweeps counters that have expired.
type mapStore struct{}

// KeepsLeases allows concurrent policies, as a state is saved whole.
func (mapStore) KeepsLeases() {}

func (mapStore) Check(*algorithm.Algorithm) error { return nil }

func (mapStore) Open(env store.Env) (store.Counters, error) {
	return &mapCounters{now: env.Now, states: map[string]algorithm.State{}}, nil
}

type mapCounters struct {
	mu     sync.Mutex
	now    func() int64
	states map[string]algorithm.State
}

func (c *mapCounters) Apply(_ context.Context, verb store.Verb, ops []store.Op) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range ops {
		ops[i].Loaded = c.states[nameOf(&ops[i])]
	}
	now := c.now()
	store.Compute(verb, ops, now)
	for i := range ops {
		switch op := &ops[i]; {
		case !op.Outcome.Write:
		case op.Outcome.Expires <= now:
			delete(c.states, nameOf(op))
		default:
			c.states[nameOf(op)] = op.Outcome.State
		}
	}
	return nil
}

// nameOf hashes the key, which may hold an address or an identity.
func nameOf(op *store.Op) string { return fmt.Sprintf("%x:%x", op.Counter, sha256.Sum256(op.Key)) }

func (*mapCounters) Close() error { return nil }

func Example() {
	engine, _ := core.New(core.Config{Store: mapStore{}, Default: core.Use("100/minute")})
	defer engine.Close()
	for range 2 {
		d, _ := engine.Take(context.Background(), core.Subject{}, "1/hour")
		fmt.Println(d.Outcome)
	}
	// Output:
	// allowed
	// rejected
}
