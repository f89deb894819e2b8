package store_test

import (
	"context"
	"fmt"
	"sync"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

// mapStore is the least that a store needs. A real one also drops what has expired.
type mapStore struct{}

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
	for i, op := range ops {
		ops[i].Loaded = c.states[fmt.Sprintf("%d %s", op.Counter, op.Key)]
	}
	store.Compute(verb, ops, c.now())
	for _, op := range ops {
		if op.Outcome.Write {
			c.states[fmt.Sprintf("%d %s", op.Counter, op.Key)] = op.Outcome.State
		}
	}
	return nil
}

func (*mapCounters) Close() error { return nil }

func Example() {
	engine, _ := core.New(core.Config{Store: mapStore{}, Default: core.Use("100/minute")})
	for range 2 {
		d, _ := engine.Take(context.Background(), core.Subject{}, "1/hour")
		fmt.Println(d.Outcome)
	}
	// Output:
	// allowed
	// rejected
}
