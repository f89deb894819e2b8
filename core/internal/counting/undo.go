package counting

import "context"

// undo gives back what a Take has charged, although it has not passed. That happens where its ops
// are not all decided in one place. Their answers then show the counters without the charges.
func undo(ctx context.Context, b backend, ops []*Op) {
	var undone, refunds []*Op
	for _, op := range ops {
		if !op.charged() {
			continue
		}
		charge := op.charge()
		charge.Status = op.chargedIn
		op.chargedIn = Unasked
		switch {
		case op.Held:
			b.release(charge, op.Cost)
			op.Outcome.Remaining += op.Cost
		case op.Rule.Algorithm.Adjust != nil:
			undone = append(undone, op)
			refunds = append(refunds, charge.Change(-op.Cost))
		}
	}
	if len(refunds) == 0 {
		return
	}
	_ = b.adjust(ctx, refunds) // a failed refund only counts too much
	for i, op := range undone {
		if refunds[i].Answered() {
			op.Outcome = refunds[i].Outcome
		}
	}
}

// noteCharges follows a call that has answered all its ops.
func noteCharges(ops []*Op) {
	if anyRejects(ops) {
		return
	}
	for _, op := range ops {
		if op.admits() && op.Cost > 0 && (op.Held || op.countsUse()) {
			op.chargedIn = op.Status
		}
	}
}
