package core

import (
	"context"
	"iter"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
)

// Decision is the engine's answer. The zero value allows.
//
// All copies of a Decision share one receipt of what it has charged, so a charge is
// given back once, whichever copy is asked. That of a Peek has charged nothing.
type Decision struct {
	// Outcome is how the request ended. Quotas has each policy's own.
	Outcome Outcome
	// RetryAfter is the wait until the request would be admitted. It is zero if it
	// was, and if no wait can help.
	RetryAfter time.Duration

	details //nolint:unused // package opaque reaches it through its method
}

type details = opaque.ResultBox //nolint:unused // as above

// Allowed reports whether the request may go on.
func (d Decision) Allowed() bool { return d.Outcome == Allowed || d.Outcome == FailedOpen }

// Blocked reports whether the rejection is an operator's block.
func (d Decision) Blocked() bool { return opaque.Result(&d).Blocked() }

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
		result := opaque.Result(&d)
		for i := range result.Len() {
			if ch := result.At(i); ch.Answered() && !yield(ch.Quota()) {
				return
			}
		}
	}
}

// Violated returns the header names of the policies that rejected the request,
// except hidden ones.
func (d Decision) Violated() []string {
	names := []string{}
	result := opaque.Result(&d)
	for i := range result.Len() {
		if ch := result.At(i); ch.Violated() && !ch.Tier.Policy.Hidden() {
			names = append(names, ch.Name())
		}
	}
	return names
}

// Settle reports the real cost of a Take or Wait to its policies with settle, or
// to those named. It may be called again with a new total, also after ctx has ended.
func (d Decision) Settle(ctx context.Context, cost int64, policies ...string) error {
	result := opaque.Result(&d)
	if result.Rules != nil && result.Rules.Unlimited {
		return nil
	}
	err := decide.Settle(ctx, []*decide.Receipt{result.Receipt}, cost, policies)
	if err == nil {
		result.Receipt.CloseCharges(policies)
	}
	return err
}

// Cancel gives back all that a Take or Wait has charged, and frees its slots. A
// second call does nothing.
func (d Decision) Cancel(ctx context.Context) error { return opaque.Result(&d).Cancel(ctx) }

// Release frees the slots of a Take or Wait, as the end of its context does. Its
// charges stand. It does not wait for a shared store.
func (d Decision) Release(context.Context) { opaque.Result(&d).Receipt.Release(decide.AllHeld) }
