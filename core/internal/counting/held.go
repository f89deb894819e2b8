package counting

import (
	"context"

	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file is failover's own count of what this process holds. An outage starts from that
// count, and it overrules a store that has lost some of it.

// applyOwnCount follows the store's answer to a held op that it has admitted.
func (f *failover) applyOwnCount(ctx context.Context, op *Op) {
	own := &Op{Op: op.Op}
	own.Rule = lease.InProcess(op.Rule)
	verb := store.Peek
	if op.charged() { // then it is counted here too, even if it does not fit, so that undo finds it
		verb = store.Take
		own.Rule.Soft = true
	}
	_ = send(ctx, f.local, verb, []*Op{own}, Local) // counting slots in memory cannot fail

	if own.Used() > op.Used() {
		op.Outcome.Remaining = own.Outcome.Remaining
		op.Outcome.Debt = own.Outcome.Debt
	}
	overTheLimit := op.charged() && own.Outcome.Debt > 0 && !op.Rule.Soft && !op.Shadow
	if overTheLimit || !own.Outcome.Allowed {
		op.Outcome.Allowed = false
		op.Outcome.Wait = lease.RetryIn
	}
}

// release leaves the store's part to leasing, which knows how it holds units there.
func (f *failover) release(charge Charge, units int64) {
	charge.Rule = lease.InProcess(charge.Rule)
	_ = send(context.Background(), f.local, store.Adjust, []*Op{charge.Change(-units)}, Local) // counting slots in memory cannot fail
}
