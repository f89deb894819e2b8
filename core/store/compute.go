package store

import "github.com/ratelimit/ratelimit/core/algorithm"

// Compute works out a call from each op's Loaded state. Afterwards the store
// saves Outcome.State where Outcome.Write is set; if Outcome.Expires is not
// after now, it deletes the counter instead. So an Expires of zero means
// "delete", as after a Reset, and never "keep for good".
func Compute(verb Verb, ops []Op, now int64) {
	commit := verb != Peek
	for i := range ops {
		op := &ops[i]
		op.Now = now
		switch verb {
		case Take, Peek:
			op.Outcome = op.Rule.Algorithm.Step(op.Rule, op.Loaded, now, op.Cost)
			commit = commit && (op.Outcome.Allowed || op.Shadow)
		case Adjust:
			op.Outcome = op.Rule.Algorithm.Adjust(op.Rule, op.Loaded, now, op.Stamp, op.deltaAt(now))
		case Reset:
			op.Outcome = algorithm.Outcome{Write: true}
		}
	}
	if commit {
		return
	}
	for i := range ops {
		// A penalty stands when its stage fails; a charge does not.
		if op := &ops[i]; op.Outcome.Write && (op.Outcome.Allowed || verb == Peek) {
			op.withdraw(now)
		}
	}
}

// deltaAt returns an Adjust's delta, which for backdated use that is over is zero.
func (op *Op) deltaAt(now int64) int64 {
	if op.Rule.UsedUntil != 0 && now >= op.Rule.UsedUntil {
		return 0
	}
	return op.Cost
}

// withdraw keeps an op's verdict but reports the counter as it stands.
func (op *Op) withdraw(now int64) {
	allowed := op.Outcome.Allowed
	op.Outcome = op.Rule.Algorithm.Step(op.Rule, op.Loaded, now, 0)
	op.Outcome.Allowed, op.Outcome.Write = allowed, false
	if !allowed {
		op.Outcome.Wait = op.Outcome.Reset
	}
}
