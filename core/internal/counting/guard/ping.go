package guard

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

// pingKeys is enough keys to meet each shard of a usual store.
const pingKeys = 256

// Ping charges, adjusts and forgets throwaway counters of these algorithms on
// every shard, paused or not. It returns the first error, or that of ctx.
func (g *Store) Ping(ctx context.Context, algorithms []*algorithm.Algorithm) error {
	if g.closed.Load() {
		return ErrClosed
	}
	done := make(chan error, 1)
	go func() { done <- g.pingShards(context.WithoutCancel(ctx), algorithms) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (g *Store) pingShards(ctx context.Context, algorithms []*algorithm.Algorithm) error {
	var met []int
	for range pingKeys { // a store may know its shards only after the first
		probe := store.Op{Key: []byte(rand.Text())}
		if shard := g.ShardOf(&probe); !slices.Contains(met, shard) {
			met = append(met, shard)
			if err := g.pingKey(ctx, probe.Key, algorithms); err != nil {
				return err
			}
		}
	}
	return nil
}

func (g *Store) pingKey(ctx context.Context, key []byte, algorithms []*algorithm.Algorithm) error {
	const minute = 60_000_000
	for _, a := range algorithms {
		limit := min(cmp.Or(a.MaxLimit, 9), 9)
		rule := &algorithm.Rule{Algorithm: a, Limit: limit, Capacity: limit, Interval: minute, MaxLockout: minute}
		ops := []store.Op{{Key: key, Cost: 1, Refundable: true, Rule: rule}, {Counter: 1, Key: key, Cost: 1, Rule: rule}}
		for _, verb := range []store.Verb{store.Take, store.Take, store.Adjust, store.Reset} {
			if verb == store.Adjust && a.Adjust == nil {
				continue
			}
			if err := cmp.Or(ApplySafely(ctx, g.Counters, verb, ops), FirstErr(ops)); err != nil {
				return err
			}
			ops[0].Stamp, ops[1].Stamp = ops[0].Outcome.Stamp, ops[1].Outcome.Stamp
		}
	}
	return nil
}
