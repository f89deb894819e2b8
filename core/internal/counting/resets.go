package counting

import (
	"context"
	"slices"

	"github.com/ratelimit/ratelimit/core/store"
)

// This file lets a server learn that another has reset a counter, so that it does not refund
// a charge that the reset has cleared already.

// KeepsMarks reports whether other servers share the store, and can mark their resets in it.
func (c *Counters) KeepsMarks() bool { return c.shared != nil && c.shared.backlog.Marks != nil }

// MarkResets tells other servers that these counters are being reset.
func (c *Counters) MarkResets(ctx context.Context, ops []*Op) {
	if !c.KeepsMarks() {
		return
	}
	for some := range slices.Chunk(ops, store.MaxOps) {
		marks := make([]*Op, len(some))
		for i, op := range some {
			marks[i] = &Op{Op: c.shared.backlog.Marks.ResetOf(&op.Op)}
		}
		_ = c.shared.toStore(ctx, store.Adjust, marks) // the reset that follows reports an outage
	}
}

// ResetsByOthers returns when another server last reset each op's counter, on the store's clock,
// or zero. In an outage that cannot be known, and the client keeps its refund. It needs KeepsMarks.
func (c *Counters) ResetsByOthers(ctx context.Context, ops []*Op) (at []int64) {
	marks := make([]*Op, len(ops))
	var toRead []*Op
	for i, op := range ops {
		marks[i] = &Op{Op: c.shared.backlog.Marks.ResetOf(&op.Op)}
		if op.Status == Stored {
			toRead = append(toRead, marks[i])
		}
	}
	for c.shared.toStore(ctx, store.Peek, toRead) != nil {
		toRead = slices.DeleteFunc(toRead, hasFailed) // those on other shards have to be asked again
	}

	at = make([]int64, len(ops))
	for i, mark := range marks {
		if mark.Answered() {
			at[i] = mark.Outcome.Stamp
		}
	}
	return at
}
