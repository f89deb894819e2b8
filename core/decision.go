package core

import (
	"context"
	"iter"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
)

// Outcome is how a request, or one policy's check of it, ended. Its String is fit
// for a log or a metric, as in "failed_open".
type Outcome = decide.Outcome

// The outcomes.
const (
	Allowed        Outcome = decide.Allowed
	FailedOpen     Outcome = decide.FailedOpen     // the store was down, and the request passed uncounted
	Rejected       Outcome = decide.Rejected       // a limit was reached: 429
	Unavailable    Outcome = decide.Unavailable    // the store was down or overloaded: 503
	ShadowRejected Outcome = decide.ShadowRejected // a shadow policy would have rejected; never a Decision's outcome
)

// Decision is the engine's answer. The zero value allows. It has two fields:
//
//	Outcome    Outcome
//	RetryAfter time.Duration
//
// RetryAfter is the wait until the request would be admitted. It is zero if it
// was, and if no wait can help.
type Decision decide.Decision

func (d *Decision) inner() *decide.Decision { return (*decide.Decision)(d) }

// Quota is one policy's part in a Decision.
type Quota struct {
	// Policy is the name in the configuration, and Name the one in headers.
	Policy, Name string
	Outcome      Outcome
	// Limit units are allowed per Interval, which an own limiter leaves at zero.
	Limit    int64
	Interval time.Duration
	// Concurrent says that Limit is of requests under way, with no Interval.
	Concurrent bool
	// Remaining is the whole units left, and Reset the time until that grows.
	Remaining int64
	Reset     time.Duration
	// Used is all the units used, also above the limit.
	Used int64
	// Soft says that the limit rejects nothing.
	Soft bool
	// Banned says that the key is banned under the policy.
	Banned bool
	// Wait is the time until a rejected request would fit; zero if it never can.
	Wait time.Duration
	// Hidden says that the policy is hidden or a shadow: not for clients' eyes.
	Hidden bool
}

// Allowed reports whether the request may go on.
func (d Decision) Allowed() bool { return d.inner().Allows() }

// Settle reports the real cost of a Take or Wait to its policies with settle, or
// to those named. It may be called again with a new total, also after ctx has ended.
func (d *Decision) Settle(_ context.Context, cost int64, policies ...string) error {
	return decide.SettleTaken(d.inner(), cost, policies)
}

// Cancel gives back all that a Take or Wait has charged, and frees its slots. A
// second call on the same variable does nothing.
func (d *Decision) Cancel(ctx context.Context) error { return decide.CancelTaken(ctx, d.inner()) }

// Release frees the slots of a Take or Wait, as the end of its context does. Its
// charges stand. It does not wait for a shared store.
func (d *Decision) Release(context.Context) { d.inner().Receipt().Release(decide.All) }

// Blocked reports whether the rejection is an operator's block.
func (d Decision) Blocked() bool { return d.inner().Blocked() }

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
		for i := range d.inner().Len() {
			if ch := d.inner().At(i); ch.Answered() && !yield(quotaOf(ch)) {
				return
			}
		}
	}
}

// Violated returns the header names of the policies that rejected the request,
// except hidden ones.
func (d Decision) Violated() []string {
	names := []string{}
	for i := range d.inner().Len() {
		if ch := d.inner().At(i); ch.Violated() && !ch.Tier.Policy.Hidden {
			names = append(names, ch.Name())
		}
	}
	return names
}

func quotaOf(ch *decide.Check) Quota {
	q := Quota{
		Policy:    ch.Tier.Policy.Name,
		Name:      ch.Name(),
		Outcome:   ch.Outcome(),
		Limit:     ch.Tier.Rule.Limit,
		Interval:  time.Duration(ch.Tier.Rule.Interval) * time.Microsecond,
		Remaining: ch.Remaining(),
		Reset:     time.Duration(ch.Reset) * time.Microsecond,
		Hidden:    ch.Tier.Policy.Hidden,
		Banned:    ch.Banned,
		Soft:      ch.Tier.Soft,
	}
	if q.Concurrent = ch.Tier.Policy.Concurrent; q.Concurrent {
		q.Interval = 0
	}
	if ch.Answered() {
		q.Used = ch.Used()
	}
	if ch.Refuses() {
		q.Wait = time.Duration(ch.Wait) * time.Microsecond
	}
	return q
}
