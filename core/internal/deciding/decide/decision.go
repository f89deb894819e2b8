package decide

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/breaker"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// Decision is the checks of one request so far, and the outcome of its latest
// stage. It is what core.Decision is made of, so only the fields that an
// application needs are exported. The zero value allows.
type Decision struct {
	Outcome Outcome
	// stage is the index of the first check of the latest stage.
	count, stage uint16
	// whole says that it has all that came earlier in its request, unlike one of Take.
	whole      bool
	RetryAfter time.Duration

	engine  *Engine
	rules   *rules.Set
	receipt *Receipt
	// The first checks are inline, so that most decisions need no allocation.
	inline [2]Check
	more   []Check
}

// Len returns the number of checks.
func (d *Decision) Len() int { return int(d.count) }

// Stage returns the index of the first check of the latest stage.
func (d *Decision) Stage() int { return int(d.stage) }

// At returns a check.
func (d *Decision) At(i int) *Check {
	if i < len(d.inline) {
		return &d.inline[i]
	}
	return &d.more[i-len(d.inline)]
}

// Allows reports whether the request may go on.
func (d *Decision) Allows() bool { return d.Outcome <= FailedOpen }

// Rules returns the rules under which the decision was made, or nil.
func (d *Decision) Rules() *rules.Set { return d.rules }

// Receipt returns what may still change, or nil.
func (d *Decision) Receipt() *Receipt { return d.receipt }

// Continue readies a copy of a decision for a further middleware, which gets a
// receipt of its own.
func (d *Decision) Continue() { d.more, d.receipt = slices.Clone(d.more), nil }

// Spent reports whether a policy has too little left for a retry, or is in overage.
func (d *Decision) Spent() bool {
	for i := range d.Len() {
		if ch := d.At(i); (ch.Wait > 0 || ch.Overage()) && !ch.Tier.Policy.Shadow {
			return true
		}
	}
	return false
}

// WithdrawEstimates notes that those of the earlier stages were refunded.
func (d *Decision) WithdrawEstimates() {
	for i := range d.Stage() {
		if ch := d.At(i); ch.Tier.Policy.Spec.Settle {
			ch.Wait = 0
		}
	}
	d.conclude()
}

// Whole reports whether MarkWhole was called.
func (d *Decision) Whole() bool { return d.whole }

// MarkWhole notes that the decision has all that came earlier in its request.
func (d *Decision) MarkWhole() { d.whole = true }

// After puts the checks of what came earlier in the request in front of the
// decision's own, so that its wait covers them too.
func (d *Decision) After(earlier *Decision) {
	joined := Decision{engine: d.engine, rules: d.rules, receipt: d.receipt}
	for i := range earlier.Len() {
		if ch := *earlier.At(i); !d.covers(ch.Tier.Policy) {
			if earlier.engine != d.engine && ch.Source == FromStore {
				ch.Source = fromOtherEngine
			}
			*joined.push() = ch
		}
	}
	joined.stage = joined.count + d.stage
	for i := range d.Len() {
		*joined.push() = *d.At(i)
	}
	joined.conclude()
	*d = joined
}

// WaitFor reports whether a check stands in the way of retrying a rejected
// request, and for how long: it was violated, or an earlier stage used it up.
func (d *Decision) WaitFor(i int) (wait int64, blocks bool) {
	ch := d.At(i)
	if i >= d.Stage() {
		return ch.Wait, ch.Violated()
	}
	if p := ch.Tier.Policy; ch.state != admitted || p.Shadow || !p.Counts(http.StatusTooManyRequests) {
		return 0, false
	}
	wait = ch.Wait
	if last := d.At(d.Len() - 1); last.Source == ch.Source {
		wait -= max(last.Now-ch.Now, 0) // authentication took this long
	}
	return wait, wait > 0
}

func (d *Decision) openReceipt(ctx context.Context) *Receipt {
	if d.receipt == nil {
		d.receipt = &Receipt{engine: d.engine, ctx: ctx}
	}
	return d.receipt
}

func (d *Decision) beginStage(e *Engine, set *rules.Set) {
	d.stage, d.engine, d.rules, d.Outcome = d.count, e, set, Allowed
}

func (d *Decision) push() *Check {
	if d.Len() >= len(d.inline) {
		d.more = append(d.more, Check{})
	}
	d.count++
	return d.At(d.Len() - 1)
}

// covers reports whether the policy has been checked.
func (d *Decision) covers(p *rules.Policy) bool {
	for i := range d.Len() {
		if ch := d.At(i); ch.Tier.Policy.Is(p) && ch.state != withdrawn {
			return true
		}
	}
	return false
}

// conclude sets Outcome and RetryAfter from the latest stage's checks.
func (d *Decision) conclude() {
	d.Outcome, d.RetryAfter = Allowed, 0
	for i := d.Stage(); i < d.Len(); i++ {
		if ch := d.At(i); ch.state != admitted && !ch.Tier.Policy.Shadow && d.Outcome != Rejected {
			if outcome := ch.Outcome(); outcome == Rejected || outcome > d.Outcome {
				d.Outcome = outcome
			}
		}
	}
	switch d.Outcome {
	case Unavailable:
		d.RetryAfter = breaker.ProbeEvery
	case Rejected:
		d.RetryAfter = d.longestWait()
	}
}

// NeverFits reports whether the request is rejected for a cost above a whole quota.
func (d *Decision) NeverFits() bool {
	for i := range d.Len() {
		if ch := d.At(i); ch.NeverFits() && ch.Violated() {
			return true
		}
	}
	return false
}

func (d *Decision) longestWait() time.Duration {
	if d.NeverFits() {
		return 0
	}
	var longest int64
	for i := range d.Len() {
		if wait, blocks := d.WaitFor(i); blocks {
			longest = max(longest, wait)
		}
	}
	return time.Duration(longest) * time.Microsecond
}
