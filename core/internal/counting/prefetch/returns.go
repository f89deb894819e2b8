package prefetch

import (
	"bytes"
	"context"
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/store"
)

// The ledger of a counter has its advances of this second and the last, as a sliding
// window does. Some server may still hold those, so a reset has to leave them charged.
var (
	ledgerRule = &algorithm.Rule{Algorithm: algorithm.SlidingWindow, Limit: 1, Capacity: 1, Interval: 1e6, Soft: true}
	// ledgerSalt is part of the stored format.
	ledgerSalt = key.Fingerprint("advances")
)

func ledgerOf(op *store.Op) store.Op {
	return store.Op{Counter: op.Counter ^ ledgerSalt, Key: op.Key, Policy: op.Policy, Rule: ledgerRule, Cost: op.Cost, Shadow: true}
}

// AfterReset charges a counter that was just reset with the advances that may still be held.
func (t *Table) AfterReset(ctx context.Context, op store.Op) error {
	op.Cost = 0
	ops := []store.Op{ledgerOf(&op)}
	if !t.apply(ctx, store.Peek, ops) {
		return ops[0].Err
	}
	ledger := ops[0].Outcome.State
	op.Cost = min(ledger.Count+ledger.Extra, op.Rule.Limit)
	if op.Cost > 0 {
		ops[0] = op
		t.apply(ctx, store.Adjust, ops)
	}
	return ops[0].Err
}

// startSweeping reports false if the table is closed.
func (t *Table) startSweeping() bool {
	if t.sweeping.Swap(true) {
		return true
	}
	return t.start(func() {
		ticker := time.NewTicker(tick)
		defer ticker.Stop()
		for {
			select {
			case <-t.stop:
				return
			case <-ticker.C:
				t.sweep(t.now())
			}
		}
	})
}

// sweep ends a tick, and returns the rest of each advance that is over by then.
// One that the store does not take goes to the backlog.
func (t *Table) sweep(now int64) {
	var returns []store.Op
	for i := range t.shards {
		returns = append(returns, t.shards[i].endTick(now)...)
	}
	for len(returns) > 0 {
		var call []store.Op
		call, returns = nextCall(returns)
		t.apply(context.Background(), store.Adjust, call)
	}
}

// endTick forgets idle keys, and returns the ops that give back expired advances.
func (s *shard) endTick(now int64) (returns []store.Op) {
	s.Lock()
	defer s.Unlock()
	for id, a := range s.advances {
		a.lastDemand = a.demand
		a.demand = 0
		if a.held > 0 && now >= a.until {
			op := a.op
			op.Cost = -a.held
			op.Stamp = a.stamp
			returns = append(returns, op)
			a.held = 0
		}
		if a.lastDemand == 0 && a.held == 0 && !a.asking {
			delete(s.advances, id)
		}
	}
	return returns
}

// nextCall picks ops that name different counters, as those of a call have to. Two
// plans may share one.
func nextCall(ops []store.Op) (call, rest []store.Op) {
	for _, op := range ops {
		sameCounter := func(other store.Op) bool { return other.Counter == op.Counter && bytes.Equal(other.Key, op.Key) }
		if len(call) < returnSize && !slices.ContainsFunc(call, sameCounter) {
			call = append(call, op)
		} else {
			rest = append(rest, op)
		}
	}
	return call, rest
}

// Close returns all that is held.
func (t *Table) Close() {
	t.mu.Lock()
	close(t.stop)
	t.mu.Unlock()
	t.work.Wait()
	t.sweep(math.MaxInt64)
}
