package decide

import (
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
)

// maxCost is as far as a counter can count. Only a soft limit lets a cost get near it.
const maxCost = 1e15

// limit is one policy as it applies to one request: its terms, the ops that ask its
// counters, and as a Check what they said.
type limit struct {
	Check
	// op is that of the policy's own counter.
	op counting.Op
	// ban asks whether the key is banned. It is nil for a policy without bans.
	ban *counting.Op
	// open counts the units that may still come back. It is nil for a policy without such.
	open *counting.Op
}

// set fills in an empty limit.
func (l *limit) set(d *Decider, req *Request, b *rules.Binding, tier *rules.Tier, counter uint64, key []byte, cost int64) {
	p, op := b.Policy, &l.op
	op.Counter = counter
	op.Key = key
	op.Policy = &p.Stored
	op.Rule = tier.RuleFor(&req.Identity.Anchor, d.Now)
	op.Cost = min(cost, maxCost)
	op.Shadow = p.Shadow
	op.Refundable = p.Open || p.Concurrent || req.provisional(p) || req.Rules.HasLimiters()
	op.OnFailure = p.OnFailure
	op.Held = p.Concurrent
	op.Prefetch = p.Spec.Prefetch
	op.Endpoint = endpointOf(req, b, tier)

	l.Check = Check{Tier: tier, Cost: cost, Hash: op.Hash(), counter: counter}
	if !tier.Fits(cost) {
		l.verdict = neverFits
		op.Cost = 0 // the counter is still read, for the headers
	}
	if p.HasBan() && !tier.Rule.Soft {
		l.ban = banOf(op, tier)
	}
}

// askForOpenCharges has an op count the units which may come back. They matter to a
// rejection, a notice, overage and a reset.
func (l *limit) askForOpenCharges(op *counting.Op, counters *counting.Counters, caller Caller) {
	p := l.Tier.Policy
	if !p.Open || !counters.OpenCharges(op, &l.op) {
		return
	}
	l.open = op
	isFinal := !p.Spec.Settle && !caller.ReportsStatus
	if isFinal {
		op.Cost = 0 // it only reads those of other requests
	}
}

// appendOps appends the ops of the limit's counters.
func (l *limit) appendOps(ops []*counting.Op) []*counting.Op {
	ops = append(ops, &l.op)
	if l.ban != nil {
		ops = append(ops, l.ban)
	}
	if l.open != nil {
		ops = append(ops, l.open)
	}
	return ops
}

// readAnswers makes the limit's check of its ops' answers.
func (l *limit) readAnswers() {
	l.readOp(&l.op)
	if l.ban != nil {
		l.readBan(l.ban)
	}
	if l.open == nil || !l.open.Answered() {
		return
	}
	l.Open = l.open.Used() + l.open.Lapsed()
	if l.fitsIfOpenChargesComeBack() {
		l.Pending = true
		l.Wait = min(l.Wait, time.Second.Microseconds())
	}
}

func (l *limit) fitsIfOpenChargesComeBack() bool {
	if l.verdict != rejected || l.Banned {
		return false
	}
	return l.Cost <= l.Free+l.open.Used() || l.open.StoreJustBack && l.fitsIfLapsedChargesComeBack()
}

func (l *limit) fitsIfLapsedChargesComeBack() bool {
	return l.open != nil && l.open.Answered() && l.Cost <= l.Free+l.open.Used()+l.open.Lapsed()
}

// refundableFor returns how long a refund can still give units back, or zero for always.
// After that the charge must not count as open, or others would hope for it in vain.
func (l *limit) refundableFor() time.Duration {
	switch rule := &l.Tier.Rule; {
	case rule.Algorithm.HasBurst:
		return 0
	case rule.Algorithm == algorithm.FixedWindow || rule.Algorithm.HasLockout:
		return clock.Duration(max(l.Reset, 1))
	default:
		return clock.Duration(rule.Interval)
	}
}
