package decide

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
)

// maxCost is as far as a counter can count. Only a soft limit lets a cost get near it.
const maxCost = 1e15

// Limit is one policy as it applies to one request: its terms, the ops that ask its
// counters, and as a Check what they said.
type Limit struct {
	Check
	// Op is that of the policy's own counter.
	Op counting.Op
	// ban asks whether the key is banned. It is nil for a policy without bans.
	ban *counting.Op
	// open counts the units that may still come back. It is nil for a policy without such.
	open *counting.Op
}

// NewLimit returns one outside any stage, on the counter with this number and key.
func (t *Terms) NewLimit(req *Request, b *rules.Binding, tier *rules.Tier, counter uint64, key []byte, cost int64) *Limit {
	l := new(Limit)
	t.fill(l, req, b, tier, counter, key, cost)
	return l
}

// fill sets the terms of an empty limit.
func (t *Terms) fill(l *Limit, req *Request, b *rules.Binding, tier *rules.Tier, counter uint64, key []byte, cost int64) {
	p, op := b.Policy, &l.Op
	op.Counter = counter
	op.Key = key
	op.Policy = &p.Stored
	op.Rule = tier.RuleFor(&req.Identity.Anchor, t.now)
	op.Cost = min(cost, maxCost)
	op.Shadow = p.Shadow
	op.Refundable = p.Open() || p.Kind == rules.Slots || req.provisional(p) || req.Rules.HasLimiters()
	op.OnFailure = p.OnFailure
	op.Held = p.Kind == rules.Slots
	op.Prefetch = p.Spec.Prefetch
	op.Endpoint = endpointOf(req, b, tier)

	l.Check = Check{Tier: tier, Cost: cost, Hash: op.Hash(), Counter: counter}
	if !tier.Fits(cost) {
		l.verdict = neverFits
		op.Cost = 0 // the counter is still read, for the headers
	}
	if p.HasBan() && !tier.Rule.Soft {
		l.ban = l.BanOp()
	}
}

// AskForOpenCharges has an op count the units which may come back. They matter to a
// rejection, a notice, overage and a reset.
func (l *Limit) AskForOpenCharges(op *counting.Op, counters *counting.Counters, caller Caller) {
	p := l.Tier.Policy
	if !p.Open() || !counters.OpenCharges(op, &l.Op) {
		return
	}
	l.open = op
	isFinal := !p.Spec.Settle && !caller.ReportsStatus
	if isFinal {
		op.Cost = 0 // it only reads those of other requests
	}
}

// AppendOps appends the ops of the limit's counters.
func (l *Limit) AppendOps(ops []*counting.Op) []*counting.Op {
	ops = append(ops, &l.Op)
	if l.ban != nil {
		ops = append(ops, l.ban)
	}
	if l.open != nil {
		ops = append(ops, l.open)
	}
	return ops
}

// ReadAnswers makes the limit's check of its ops' answers.
func (l *Limit) ReadAnswers() {
	l.readOp(&l.Op)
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

func (l *Limit) fitsIfOpenChargesComeBack() bool {
	if l.verdict != rejected || l.Banned {
		return false
	}
	return l.Cost <= l.Free+l.open.Used() || l.open.StoreJustBack && l.fitsIfLapsedChargesComeBack()
}

func (l *Limit) fitsIfLapsedChargesComeBack() bool {
	return l.open != nil && l.open.Answered() && l.Cost <= l.Free+l.open.Used()+l.open.Lapsed()
}

// ReadWithOpenCharges reads the counter and its open charges, and nothing else. It reports
// whether the answers are the store's.
func (l *Limit) ReadWithOpenCharges(ctx context.Context, counters *counting.Counters) bool {
	l.Op.Cost = 0
	l.Op.OnFailure = api.FailAllow
	l.Op.Refundable = true
	l.ban = nil
	l.AskForOpenCharges(new(counting.Op), counters, Caller{})
	if counters.Peek(ctx, l.AppendOps(nil)) != nil || l.Op.Status != counting.Stored {
		return false
	}
	l.ReadAnswers()
	return true
}

// OpenOnLiveServers is Open without the units of servers that have gone silent, maybe for good.
func (l *Limit) OpenOnLiveServers() int64 { return l.Open - l.open.Lapsed() }

// refundableFor returns how long a refund can still give units back, or zero for always.
// After that the charge must not count as open, or others would hope for it in vain.
func (l *Limit) refundableFor() time.Duration {
	switch rule := &l.Tier.Rule; {
	case rule.Algorithm.HasBurst:
		return 0
	case rule.Algorithm == algorithm.FixedWindow || rule.Algorithm.HasLockout:
		return clock.Duration(max(l.Reset, 1))
	default:
		return clock.Duration(rule.Interval)
	}
}
