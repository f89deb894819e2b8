package decide

import (
	"strconv"

	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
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
	withdrawn // refunded, so that it stands in nobody's way
)

// Source is who answered a check. Times of different sources do not compare.
type Source uint8

// The sources.
const (
	FromNobody Source = iota
	FromStore
	FromLocal
	FromNet
	FromQueue
	FromLimiter
	FromOldLimiter // one that wants the X-RateLimit headers in every mode
	fromOtherEngine
)

// Check is one policy's answer. Times are in microseconds, as in algorithm.Result.
type Check struct {
	Tier *rules.Tier
	// Free is the units left, below zero in debt.
	Free, Reset, Wait, Now int64
	// Cost is the units asked for. With stamp and hash it is enough for a refund in memory.
	Cost, stamp int64
	// Hash tells one client's counter from all others, within this process. It is
	// zero for an own limiter.
	counter, Hash uint64
	Source        Source
	state         state
	// Pending says that the request would fit if what others hold came back.
	Pending bool
	// Banned says that the key is banned, and Breach that this request made it so.
	Banned, Breach bool
	// Twin is, from 2 up, the number that tells the policy from others of its
	// name in one response.
	Twin uint16
}

func (ch *Check) answer(op *store.Op, source Source) {
	res := &op.Outcome
	ch.Free, ch.Reset, ch.Now, ch.Source, ch.stamp = res.Remaining-res.Debt, res.Reset, op.Now, source, res.Stamp
	if ch.Tier.Soft {
		ch.Free -= op.Rule.Capacity - ch.Tier.Rule.Capacity
	}
	if ch.state == neverFits {
		return
	}
	if ch.Wait, ch.state = res.Wait, admitted; !res.Allowed {
		ch.state = rejected
	}
	ch.Pending, ch.Banned = !res.Allowed && ch.Tier.Policy.Concurrent, false
}

// Remaining returns the whole units left.
func (ch *Check) Remaining() int64 {
	if ch.Banned {
		return 0
	}
	return max(ch.Free, 0)
}

// Used returns all the units used, debt included.
func (ch *Check) Used() int64 { return max(ch.Tier.Rule.Capacity-ch.Free, 0) }

// Overage reports whether the use is above a soft limit.
func (ch *Check) Overage() bool { return ch.Free < 0 && ch.Tier.Soft && ch.state == admitted }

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
