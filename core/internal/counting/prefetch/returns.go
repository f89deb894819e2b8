package prefetch

import (
	"bytes"
	"context"
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	keys "github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/store"
)

// The ledger of a counter has its advances of this second and the last, as a sliding
// window does. Some server may still hold those, so a reset has to leave them charged.
var (
	ledgerRule = &algorithm.Rule{Algorithm: algorithm.SlidingWindow, Limit: 1e15, Capacity: 1e15, Interval: 1e6}
	// ledgerSalt is part of the stored format.
	ledgerSalt = keys.Fingerprint("advances")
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
	if op.Cost = min(ops[0].Outcome.State.Count+ops[0].Outcome.State.Extra, op.Rule.Limit); op.Cost > 0 {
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

// sweep ends a tick: it returns the rest of each advance that is over by then, and forgets idle keys.
func (t *Table) sweep(now int64) {
	var returns []store.Op
	for i := range t.shards {
		s := &t.shards[i]
		s.Lock()
		for id, k := range s.keys {
			if k.before, k.demand = k.demand, 0; k.held > 0 && now >= k.until {
				op := k.op
				op.Cost, op.Stamp = -k.held, k.stamp
				returns, k.held = append(returns, op), 0
			}
			if k.before == 0 && k.held == 0 && !k.asking {
				delete(s.keys, id)
			}
		}
		s.Unlock()
	}
	// The ops of a call have to name different counters, and two plans may share one.
	for len(returns) > 0 {
		var ops []store.Op
		returns = slices.DeleteFunc(returns, func(op store.Op) bool {
			fits := len(ops) < returnSize && !slices.ContainsFunc(ops, func(o store.Op) bool { return o.Counter == op.Counter && bytes.Equal(o.Key, op.Key) })
			if fits {
				ops = append(ops, op)
			}
			return fits
		})
		t.apply(context.Background(), store.Adjust, ops) // a return that is lost admits nothing
	}
}

// Close returns all that is held.
func (t *Table) Close() {
	t.mu.Lock()
	close(t.stop)
	t.mu.Unlock()
	t.work.Wait()
	t.sweep(math.MaxInt64)
}
