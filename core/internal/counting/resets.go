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

// ResetByAnother returns when another server last reset an op's counter, on the store's clock,
// or zero. In an outage that cannot be known, and the client keeps its refund.
func (c *Counters) ResetByAnother(ctx context.Context, op *Op) (at int64) {
	if !c.KeepsMarks() || op.Status != Stored {
		return 0
	}
	mark := &Op{Op: c.shared.backlog.Marks.ResetOf(&op.Op)}
	if c.shared.toStore(ctx, store.Peek, []*Op{mark}) != nil {
		return 0
	}
	return mark.Outcome.Stamp
}
