package guard

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/breaker"
	"github.com/ratelimit/ratelimit/core/store"
)

// A probe charges a throwaway counter, and forgets it. Only that shows that a shard is
// well: a replica or a full store still answers reads, and rejections.

// probeTries is enough to find a counter on each of a hundred shards.
const probeTries = 2048

// keepsOverrides is for a sharded store that can say where its overrides are.
type keepsOverrides interface{ ShardOfOverrides() int }

func (g *Store) shardOfOverrides() int {
	if s, ok := g.Counters.(keepsOverrides); ok {
		return s.ShardOfOverrides()
	}
	return 0
}

// PauseOverridesShard is for a first reading of the overrides that has timed out. The
// requests that have waited for it should not wait for the same shard again.
func (g *Store) PauseOverridesShard(cause error) {
	for range breaker.PauseAfter {
		g.breaker.Failed(g.shardOfOverrides(), store.Op{}, cause)
	}
}

// ProbeOverridesShard is for a reading of the overrides that has failed. That is how
// a server without requests learns of an outage.
func (g *Store) ProbeOverridesShard() {
	if shard := g.shardOfOverrides(); g.breaker.ConditionOf(shard) == breaker.Up {
		_ = g.probe(shard, store.Op{}) // the breaker has been told
	}
}

// Probe tries the shards that are down or full, and have had no call for some time.
func (g *Store) Probe(untriedFor time.Duration) {
	var probes sync.WaitGroup
	for shard, sample := range g.breaker.Untried(untriedFor) {
		probes.Go(func() { _ = g.probe(shard, sample) }) // the breaker has been told
	}
	probes.Wait()
}

// Revive returns nil unless an op's shard is down. If it is that shard's turn to be
// tried, it probes it first.
func (g *Store) Revive(op *store.Op) error {
	if !g.Down(op) {
		return nil
	}
	shard := g.ShardOf(op)
	if g.breaker.Paused([]int{shard}) != nil {
		return errPaused
	}
	if err := g.probe(shard, *op); err != nil && g.Down(op) {
		return fmt.Errorf("%w: %s", store.ErrNotRun, err.Error()) // only the probe may have run
	}
	return nil
}

// probeThoseStillDown is for a call that was answered, but has charged nothing.
func (g *Store) probeThoseStillDown(ops []store.Op) {
	var probed []int
	for i := range ops {
		if shard := g.ShardOf(&ops[i]); g.Down(&ops[i]) && !slices.Contains(probed, shard) {
			probed = append(probed, shard)
			_ = g.probe(shard, ops[i]) // the breaker has been told
		}
	}
}

func (g *Store) probe(shard int, sample store.Op) error {
	op, found := g.throwawayOn(shard, sample)
	if !found { // a failover has replaced the shard
		g.breaker.Clear(shard)
		return nil
	}
	ops := []store.Op{op}
	if !g.callAndReport(context.Background(), store.Take, ops) {
		return ops[0].Err
	}
	g.breaker.Clear(shard)
	g.callAndReport(context.Background(), store.Reset, ops)
	return nil
}

// throwawayOn looks for a new counter on a shard. It starts from an op that was there,
// as a store may pick the shard by the counter, the key or the policy.
func (g *Store) throwawayOn(shard int, sample store.Op) (op store.Op, found bool) {
	op = store.Op{Key: sample.Key, Policy: sample.Policy, Rule: g.probeRule, Cost: 1}
	for try := range probeTries {
		op.Counter = mathrand.Uint64()
		if try > 0 || len(op.Key) == 0 {
			op.Key = []byte(rand.Text())
		}
		if g.ShardOf(&op) == shard {
			return op, true
		}
	}
	return op, false
}
