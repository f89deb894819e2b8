package counting

import (
	"context"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file is failover's own count of what this process holds. An outage starts from
// that count, and a store that has lost some of it is overruled by it.

// applyOwnCount follows the store's answers to held ops. Where the own count leaves less,
// that becomes the answer.
func (f *failover) applyOwnCount(ctx context.Context, verb store.Verb, ops []*Op) {
	charged := verb == store.Take && passed(ops)
	if !charged {
		verb = store.Peek
	}
	var stored, own []*Op
	for _, op := range ops {
		if op.Held && op.Status == Stored && op.admits() {
			stored = append(stored, op)
			own = append(own, inOwnCount(op))
		}
	}
	_ = send(ctx, f.local, verb, own, Local) // counting slots in memory cannot fail

	if charged && anyRejects(own) {
		f.takeBack(ctx, ops)
	}
	for i, op := range stored {
		if !own[i].Outcome.Allowed || own[i].Used() > op.Used() {
			overrule(&op.Outcome, &own[i].Outcome)
		}
	}
}

// overrule leaves what only the store knows: the units in this holder's record, and the lapsed ones.
func overrule(stored, own *algorithm.Outcome) {
	stored.Allowed = own.Allowed
	stored.Remaining = own.Remaining
	stored.Debt = own.Debt
	stored.Wait = own.Wait
}

func inOwnCount(op *Op) *Op {
	own := &Op{Op: op.Op}
	own.Rule = lease.InProcess(op.Rule)
	if op.Shadow && !op.Rule.Soft { // the store has decided that it holds its units
		soft := *own.Rule
		soft.Soft = true
		own.Rule = &soft
	}
	return own
}

// takeBack undoes ops that were charged for a Take which has failed after all. Their
// answers then show the counters without it. A refund fails only by a bug, and then
// counts too much, so the errors are ignored.
func (f *failover) takeBack(ctx context.Context, ops []*Op) {
	var localSlots, unleasedSlots, units []*Op
	refundOf := map[*Op]*Op{}
	for _, op := range ops {
		if !op.admits() || op.Rule.Algorithm.Adjust == nil {
			continue
		}
		refundOf[op] = op.charge().Change(-op.Cost)
		switch {
		case op.Rule.Algorithm == lease.Holders:
			op.takenBack = true // leasing frees it
		case !op.Held:
			units = append(units, refundOf[op])
		case op.Status == Local:
			localSlots = append(localSlots, refundOf[op])
		default: // a test's store, whose slots are no leases
			unleasedSlots = append(unleasedSlots, refundOf[op])
		}
	}
	_ = send(ctx, f.local, store.Adjust, localSlots, Local)
	_ = send(ctx, f.store, store.Adjust, unleasedSlots, Stored)
	_ = f.adjust(ctx, units)

	for op, refund := range refundOf {
		if op.takenBack {
			op.Outcome.Remaining += op.Cost
		} else if refund.Answered() {
			op.Outcome = refund.Outcome
		}
	}
}

// release leaves the store's part to the backend in front, which knows how it holds units there.
func (f *failover) release(charge Charge, units int64) {
	charge.Rule = lease.InProcess(charge.Rule)
	_ = send(context.Background(), f.local, store.Adjust, []*Op{charge.Change(-units)}, Local) // counting slots in memory cannot fail
}
