package counting

import (
	"context"
	"slices"

	"github.com/ratelimit/ratelimit/core/store"
)

// This file lets a server learn that another has reset a counter, so that it does not refund
// a charge which that has cleared already.

func (c *Counters) keepsMarks() bool { return c.shared != nil && c.shared.backlog.Marks != nil }

// MarkResets tells other servers that these counters are being reset.
func (c *Counters) MarkResets(ctx context.Context, ops []*Op) {
	if !c.keepsMarks() {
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

// ResetSince reports whether another server has reset an op's counter after a time on the
// store's clock. In an outage that cannot be known, and the client keeps its refund.
func (c *Counters) ResetSince(ctx context.Context, op *Op, since int64) bool {
	if !c.keepsMarks() || op.Status != Stored {
		return false
	}
	mark := &Op{Op: c.shared.backlog.Marks.ResetOf(&op.Op)}
	return c.shared.toStore(ctx, store.Peek, []*Op{mark}) == nil && since < mark.Outcome.Stamp
}

// StoreTime returns the time on a shared store's clock, as nearly as that is known. It is zero for another store.
func (c *Counters) StoreTime() int64 {
	if c.shared == nil {
		return 0
	}
	return c.shared.local.Now()
}
