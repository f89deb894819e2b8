package core

import (
	"iter"
	"net/http"
	"time"
)

// Outcome is how a request, or one policy's check of it, ended.
type Outcome uint8

// The outcomes.
const (
	Allowed        Outcome = iota
	FailedOpen             // the store was down, and the request passed uncounted
	Rejected               // a limit was reached: 429
	Unavailable            // the store was down or overloaded: 503
	ShadowRejected         // a shadow policy would have rejected; never a Decision's outcome
)

// String returns a name fit for a log or a metric, such as "failed_open".
func (o Outcome) String() string {
	return [...]string{"allowed", "failed_open", "rejected", "unavailable", "shadow_rejected"}[o]
}

// Decision is the engine's answer. The zero value allows.
type Decision struct {
	Outcome Outcome
	// RetryAfter is the wait until the request would be admitted. It is zero if
	// it was, and if no wait can help.
	RetryAfter time.Duration

	// The first checks are inline, so that a Decision needs no allocation.
	count  int
	inline [4]check
	more   []check
	// stage is the index of the first check of the latest stage.
	stage   int
	headers HeaderMode
	// taken is set for a decision of Take, which has not seen the middlewares'.
	taken *Engine
	// response is an own limiter's.
	response http.Handler
}

// Quota is one policy's part in a Decision.
type Quota struct {
	// Policy is the name in the configuration, and Name the one in headers.
	Policy, Name string
	Outcome      Outcome
	// Limit units are allowed per Interval, which an own limiter leaves at zero.
	Limit    int64
	Interval time.Duration
	// Remaining is the whole units left, and Reset the time until that grows.
	Remaining int64
	Reset     time.Duration
	// Wait is the time until a rejected request would fit; zero if it never can.
	Wait time.Duration
	// Hidden says that the policy is hidden or a shadow: not for clients' eyes.
	Hidden bool
}

// Allowed reports whether the request may go on.
func (d Decision) Allowed() bool { return d.allows() }

// Status returns 200, 429 or 503.
func (d Decision) Status() int {
	switch d.Outcome {
	case Rejected:
		return http.StatusTooManyRequests
	case Unavailable:
		return http.StatusServiceUnavailable
	default:
		return http.StatusOK
	}
}

// Quotas yields each policy that answered, in order. One whose store was down
// has no numbers and is left out.
func (d Decision) Quotas() iter.Seq[Quota] {
	return func(yield func(Quota) bool) {
		for i := range d.len() {
			if ch := d.at(i); ch.answered() && !yield(ch.quota()) {
				return
			}
		}
	}
}

func (d *Decision) len() int     { return d.count }
func (d *Decision) allows() bool { return d.Outcome <= FailedOpen }

// covers reports whether the policy has been checked.
func (d *Decision) covers(p *policy) bool {
	for i := range d.count {
		if ch := d.at(i); ch.tier.policy.is(p) && ch.state != withdrawn {
			return true
		}
	}
	return false
}

func (d *Decision) at(i int) *check {
	if i < len(d.inline) {
		return &d.inline[i]
	}
	return &d.more[i-len(d.inline)]
}

func (d *Decision) push() *check {
	if d.count >= len(d.inline) {
		d.more = append(d.more, check{})
	}
	d.count++
	return d.at(d.count - 1)
}

// earlierStages returns a copy without the latest stage, which charged nothing.
func (d *Decision) earlierStages() (earlier Decision) {
	for i := range d.stage {
		*earlier.push() = *d.at(i)
	}
	return earlier
}

// conclude sets Outcome and RetryAfter from the latest stage's checks.
func (d *Decision) conclude() {
	d.Outcome, d.RetryAfter = Allowed, 0
	for i := d.stage; i < d.count; i++ {
		if ch := d.at(i); ch.state != admitted && !ch.tier.policy.shadow && d.Outcome != Rejected {
			if outcome := ch.outcome(); outcome == Rejected || outcome > d.Outcome {
				d.Outcome = outcome
			}
		}
	}
	switch d.Outcome {
	case Unavailable:
		d.RetryAfter = probeEvery
	case Rejected:
		d.RetryAfter = d.longestWait()
	}
}

func (d *Decision) longestWait() time.Duration {
	var longest int64
	for i := range d.count {
		if ch := d.at(i); ch.violated() && ch.state == neverFits {
			return 0
		}
		if wait, blocks := d.waitFor(i); blocks {
			longest = max(longest, wait)
		}
	}
	return time.Duration(longest) * time.Microsecond
}

// waitFor reports whether a check stands in the way of retrying a rejected
// request, and for how long: it was violated, or an earlier stage used it up.
func (d *Decision) waitFor(i int) (wait int64, blocks bool) {
	ch := d.at(i)
	if i >= d.stage {
		return ch.wait, ch.violated()
	}
	if p := ch.tier.policy; ch.state != admitted || p.shadow || !p.spec.Counts(http.StatusTooManyRequests) {
		return 0, false
	}
	wait = ch.wait
	if last := d.at(d.count - 1); last.source == ch.source {
		wait -= max(last.now-ch.now, 0) // authentication took this long
	}
	return wait, wait > 0
}
