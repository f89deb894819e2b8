package counting

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/counting/reset"
	"github.com/ratelimit/ratelimit/core/store"
)

// A reset clears the charges that are final. One of those may be refunded all the same, and
// must not erase later use. So a reset leaves a mark in the store, and a change to a final
// charge reads that mark first.

// resetSalt names a mark after its counter. It is part of the stored format.
var resetSalt = key.Fingerprint("reset")

// Moment tells the resets after it from those before. Other servers' go by the time. This
// process's go by their numbers, as it can make several calls in one microsecond.
type Moment struct {
	// time is on the store's clock.
	time        int64
	latestReset int64
}

// resetNumbers has those of this process: all above first, up to latest.
type resetNumbers struct {
	first  int64
	latest atomic.Int64
}

// MomentAt returns the present, given the store's time.
func (c *Counters) MomentAt(now int64) Moment { return Moment{now, c.resets.latest.Load()} }

func (n *resetNumbers) cameAfter(mark algorithm.Record, m Moment) bool {
	if n.first < mark.Count && mark.Count <= n.latest.Load() {
		return mark.Count > m.latestReset
	}
	return mark.Time > m.time
}

// Reset forgets counters. It clears the local ones even if the store is down.
func (c *Counters) Reset(ctx context.Context, ops []*Op) (err error) {
	for some := range slices.Chunk(ops, store.MaxOps) {
		err = errors.Join(err, c.backend.reset(ctx, some))
	}
	for _, op := range ops {
		c.freed(op.Hash())
	}
	return err
}

// MarkResets leaves the marks of policies' counters that are being reset.
func (c *Counters) MarkResets(ctx context.Context, ops []*Op) {
	number := c.resets.latest.Add(1)
	var marks []*Op
	for _, op := range ops {
		if c.needsMark(op) {
			marks = append(marks, markOf(c.ChargeOf(op).Change(0), number))
		}
	}
	for some := range slices.Chunk(marks, store.MaxOps) {
		_ = c.backend.adjust(ctx, some) // it fails only once the store is closed
	}
}

// needsMark spares the commonest counter a key and a call: once a window that starts with a
// request is deleted, the next has another stamp, and no refund finds its way there. That
// fails if open charges keep the window, or if the clock can stand still between two calls.
func (c *Counters) needsMark(op *Op) bool {
	r := op.Rule
	startsWithARequest := r.Algorithm == algorithm.FixedWindow && r.Align == algorithm.AlignNone && r.Ends[0] == 0
	return c.keepsMarks && (!startsWithARequest || op.mayHaveOpen || c.clockMayStandStill)
}

func markOf(op *Op, number int64) *Op {
	mark := &Op{OnFailure: api.FailLocal, Status: Stored}
	mark.Counter = op.Counter ^ resetSalt
	mark.Key = op.Key
	mark.Policy = op.Policy
	mark.Rule = &algorithm.Rule{Algorithm: reset.Algorithm, Limit: 1, Capacity: 1, Interval: lifetime(op.Rule), Holder: number}
	return mark
}

// dropClearedRefunds takes the refund out of each op of an Adjust whose charge a reset has
// cleared. If an outage hides the mark, the client keeps its refund.
func (c *Counters) dropClearedRefunds(ctx context.Context, ops []*Op) {
	var final, marks []*Op
	for _, op := range ops {
		if op.finalSince != (Moment{}) && c.needsMark(op) {
			final = append(final, op)
			marks = append(marks, markOf(op, 0))
		}
	}
	if c.Peek(ctx, marks) != nil {
		return
	}
	for i, op := range final {
		mark := marks[i].Outcome.State.Record
		if marks[i].Answered() && c.resets.cameAfter(mark, op.finalSince) {
			op.Cost = max(op.Cost, 0)
			op.cleared = true
			op.finalSince = c.MomentAt(mark.Time) // an extra charge comes after that reset
		}
	}
}

// lifetime is the longest that a counter can outlast its last request.
func lifetime(r *algorithm.Rule) int64 {
	if r.Algorithm.HasLockout {
		return r.MaxLockout
	}
	return r.Interval * (2 + r.Capacity/r.Limit)
}
