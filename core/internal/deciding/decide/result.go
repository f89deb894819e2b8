package decide

import (
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
)

// retryUnavailable is the wait after a 503: by then a failing store is tried again.
const retryUnavailable = time.Second

// Result is the checks of one request so far, and the outcome of its latest stage.
// The zero value allows.
type Result struct {
	// Rules are those under which it was decided, or nil.
	Rules *rules.Set
	// Receipt has what may still change, or is nil. All copies of a Result share it.
	Receipt *Receipt
	// stub stands in for Receipt where the shortcut has admitted a Take.
	stub stub
	// Response is the rejection that an own limiter wants sent, or nil.
	Response http.Handler

	// The first checks are kept in the Result itself, so that most need no allocation.
	first [2]Check
	more  []Check
	count uint16
	// resumed is the number of checks that earlier middlewares have made.
	resumed uint16
	// stageStart is the index of the first check of the latest stage.
	stageStart uint16
	outcome    api.Outcome

	// HasEarlier says that it has the checks of all that came earlier in its request.
	// That of a Take in a handler has not.
	HasEarlier bool
}

// Len returns the number of checks.
func (r *Result) Len() int { return int(r.count) }

// Resumed returns the number of checks that earlier middlewares have made.
func (r *Result) Resumed() int { return int(r.resumed) }

// StageStart returns the index of the first check of the latest stage.
func (r *Result) StageStart() int { return int(r.stageStart) }

// At returns a check.
func (r *Result) At(i int) *Check {
	if i < len(r.first) {
		return &r.first[i]
	}
	return &r.more[i-len(r.first)]
}

// Now returns the time of the latest check that has one, or zero.
func (r *Result) Now() int64 {
	for i := r.Len() - 1; i >= 0; i-- {
		if now := r.At(i).Now; now != 0 {
			return now
		}
	}
	return 0
}

// Outcome returns how the latest stage ended.
func (r *Result) Outcome() api.Outcome { return r.outcome }

// Allows reports whether the request may go on.
func (r *Result) Allows() bool { return r.outcome == api.Allowed || r.outcome == api.FailedOpen }

func (r *Result) beginStage(set *rules.Set) {
	r.Rules = set
	r.stageStart = r.count
	r.outcome = api.Allowed
}

// add appends a check to the latest stage.
func (r *Result) add(ch *Check) {
	*r.push() = *ch
	r.weigh(ch)
}

// weigh lets a check that has just been pushed count towards the stage's outcome.
func (r *Result) weigh(ch *Check) {
	if ch.verdict != admitted && !ch.Tier.Policy.Shadow {
		r.outcome = Worse(r.outcome, ch.Outcome())
	}
}

// Worse returns the outcome that a request has if its stages end in these two.
func Worse(a, b api.Outcome) api.Outcome {
	if severity[b] > severity[a] {
		return b
	}
	return a
}

// severity says which of its checks' outcomes a stage has. A rejection is certain,
// even if the store could not answer for another policy.
var severity = [...]int{api.Allowed: 0, api.FailedOpen: 1, api.Unavailable: 2, api.Rejected: 3}

// push appends a check for the caller to fill in.
func (r *Result) push() *Check {
	if r.Len() >= len(r.first) {
		r.more = append(r.more, Check{})
	}
	r.count++
	return r.At(r.Len() - 1)
}

// Resume fills an empty Result with the checks of a request's earlier stages.
func (r *Result) Resume(earlier []Check) {
	for i := range earlier {
		*r.push() = earlier[i]
	}
	r.resumed = r.count
	r.stageStart = r.count
}

// AppendTo appends all the checks to a slice.
func (r *Result) AppendTo(checks []Check) []Check {
	for i := range r.Len() {
		checks = append(checks, *r.At(i))
	}
	return checks
}

// Prepend puts checks of the same request in front, so that a rejection's wait covers
// them too. sameEngine says that their store's clock is this result's.
func (r *Result) Prepend(earlier []Check, sameEngine bool) {
	own := *r
	r.count = 0
	r.more = nil
	for _, ch := range earlier {
		if sameEngine && own.covers(ch.Tier.Policy) {
			continue
		}
		if !sameEngine && ch.Source != FromNobody {
			ch.Source = fromOtherEngine
		}
		*r.push() = ch
	}
	r.resumed += r.count
	r.stageStart += r.count
	for i := range own.Len() {
		*r.push() = *own.At(i)
	}
}

// covers reports whether the policy has been checked.
func (r *Result) covers(p *rules.Policy) bool {
	for i := range r.Len() {
		if ch := r.At(i); ch.Tier.Policy.Is(p) && ch.verdict != withdrawn {
			return true
		}
	}
	return false
}

// RetryAfter returns the wait until the request would be admitted. It is zero if it
// was, and if no wait can help.
func (r *Result) RetryAfter() time.Duration {
	if r.outcome == api.Unavailable {
		return retryUnavailable
	}
	if r.outcome != api.Rejected || r.NeverFits() {
		return 0
	}
	var longest int64
	for i := range r.Len() {
		if wait, inTheWay := r.WaitFor(i); inTheWay {
			longest = max(longest, wait)
		}
	}
	return clock.Duration(longest)
}

// WaitFor reports whether a check stands in the way of retrying a rejected
// request, and for how long: it was violated, or an earlier stage used it up.
func (r *Result) WaitFor(i int) (wait int64, inTheWay bool) {
	ch := r.At(i)
	if i >= r.StageStart() {
		return ch.Wait, ch.Violated()
	}
	p := ch.Tier.Policy
	if ch.verdict != admitted || p.Shadow || !p.Counts(http.StatusTooManyRequests) {
		return 0, false
	}
	wait = ch.Wait
	if last := r.At(r.Len() - 1); last.Source == ch.Source {
		wait -= max(last.Now-ch.Now, 0) // authentication took this long
	}
	return wait, wait > 0
}

// NeverFits reports whether the request is rejected for a cost above a whole quota.
func (r *Result) NeverFits() bool {
	for i := range r.Len() {
		if ch := r.At(i); ch.NeverFits() && ch.Violated() {
			return true
		}
	}
	return false
}

// AtLimit reports whether a policy has too little quota left for another request, or is in overage.
func (r *Result) AtLimit() bool {
	for i := range r.Len() {
		ch := r.At(i)
		holdsUpARetry := ch.Wait > 0 && !ch.Tier.Policy.Shadow
		if holdsUpARetry || ch.Overage() {
			return true
		}
	}
	return false
}

// EstimatesRefunded notes that the earlier stages' estimates have come back, and so
// keep no retry waiting.
func (r *Result) EstimatesRefunded() {
	for i := range r.StageStart() {
		if ch := r.At(i); ch.Tier.Policy.Spec.Settle {
			ch.Wait = 0
		}
	}
}

// Withdraw notes that these policies' charges are coming back, so that a stage can
// charge them anew. It reports whether there are any.
func (r *Result) Withdraw(bindings []rules.Binding) (found bool) {
	for i := range r.Len() {
		if ch := r.At(i); lists(bindings, ch.Tier.Policy) {
			ch.verdict = withdrawn
			found = true
		}
	}
	return found
}

func lists(bindings []rules.Binding, p *rules.Policy) bool {
	for i := range bindings {
		if bindings[i].Policy == p {
			return true
		}
	}
	return false
}
