package decide

import (
	"strconv"

	"github.com/ratelimit/ratelimit/core/internal/rules"
	"github.com/ratelimit/ratelimit/core/store"
)

// Outcome is how a request, or one policy's check of it, ended.
type Outcome uint8

// The outcomes, which package core describes.
const (
	Allowed Outcome = iota
	FailedOpen
	Rejected
	Unavailable
	ShadowRejected
)

// String returns a name fit for a log or a metric, such as "failed_open".
func (o Outcome) String() string {
	return [...]string{"allowed", "failed_open", "rejected", "unavailable", "shadow_rejected"}[o]
}

type state uint8

const (
	admitted state = iota
	rejected
	neverFits
	failedOpen
	unavailable
	withdrawn // refunded, to be charged again by identity
)

// Source is who answered a check. Times of different sources do not compare.
type Source uint8

// The sources.
const (
	FromNobody Source = iota
	FromStore
	FromLocal
	FromNet
	FromLimiter
	FromOldLimiter // one that wants the X-RateLimit headers in every mode
	fromOtherEngine
)

// Check is one policy's answer. Times are in microseconds, as in algorithm.Result.
type Check struct {
	Tier                        *rules.Tier
	Remaining, Reset, Wait, Now int64
	counter                     uint64
	Source                      Source
	state                       state
	// Twin is, from 2 up, the number that tells the policy from others of its
	// name in one response.
	Twin uint16
}

func (ch *Check) answer(op *store.Op, source Source) {
	res := &op.Outcome.Result
	ch.Remaining, ch.Reset, ch.Now, ch.Source = res.Remaining, res.Reset, op.Now, source
	if ch.state == neverFits {
		return
	}
	if ch.Wait, ch.state = res.Wait, admitted; !res.Allowed {
		ch.state = rejected
	}
}

// Answered reports whether the check has numbers.
func (ch *Check) Answered() bool { return ch.state <= neverFits && ch.Source != FromNobody }

// Refuses reports whether the request does not fit, even if only in a shadow.
func (ch *Check) Refuses() bool { return ch.state == rejected || ch.state == neverFits }

// Violated reports whether the check rejects the request.
func (ch *Check) Violated() bool { return ch.Refuses() && !ch.Tier.Policy.Shadow }

// NeverFits reports whether the cost is above the whole quota.
func (ch *Check) NeverFits() bool { return ch.state == neverFits }

// Name returns the policy's name in responses.
func (ch *Check) Name() string {
	if ch.Twin == 0 {
		return ch.Tier.Policy.Label
	}
	return ch.Tier.Policy.Label + " (" + strconv.Itoa(int(ch.Twin)) + ")"
}

// Outcome returns how the check ended.
func (ch *Check) Outcome() Outcome {
	switch {
	case ch.Violated():
		return Rejected
	case ch.Refuses():
		return ShadowRejected
	case ch.state == failedOpen:
		return FailedOpen
	case ch.state == unavailable:
		return Unavailable
	default:
		return Allowed
	}
}
