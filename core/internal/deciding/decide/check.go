package decide

import (
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
)

// Check is one policy's answer to one request. Times are microseconds.
type Check struct {
	Tier *rules.Tier
	// Cost is the units asked for.
	Cost int64
	// Free is the units left, below zero in debt.
	Free int64
	// Open is the units in use that may still come back, this request's among them.
	Open int64
	// Reset is the time until Remaining grows, and Wait until the same cost fits again.
	Reset, Wait int64
	// Now is the time of the answer, on the clock of its Source.
	Now int64
	// Hash tells the client's counter from all others, within this process.
	Hash uint64
	// Counter is the number of the policy's counter in the store.
	Counter uint64

	Source  Source
	verdict verdict
	// Pending says that the request would fit if what others hold came back.
	Pending bool
	// Banned says that the key is banned, and StartedBan that this request made it so.
	Banned, StartedBan bool
	// NameSuffix is, from 2 up, the number that tells the policy from others of its
	// name in one response.
	NameSuffix uint16
	// Sample is for whoever follows the heaviest clients, to note what it has made of a stage.
	Sample Sample
}

// Sample is the weight that a stage has been given, for a later one that rejects the request to take back.
type Sample struct {
	Weight       int32
	WithIdentity bool
}

type verdict uint8

const (
	admitted verdict = iota
	rejected
	neverFits // the cost is above the whole quota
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
	FromLocal  // this process's count in an outage
	FromEngine // the queue, a safety net or an own limiter
	fromOtherEngine
)

func sourceOf(op *counting.Op) Source {
	if op.Status == counting.Local {
		return FromLocal
	}
	return FromStore
}

// readOp takes in what became of the op of the policy's counter.
func (ch *Check) readOp(op *counting.Op) {
	if op.Answered() {
		ch.read(op.Answer(), sourceOf(op))
		return
	}
	ch.Source = FromNobody
	switch {
	case ch.verdict == neverFits: // that takes no store to tell
	case op.Status == counting.Unavailable:
		ch.verdict = unavailable
	default:
		ch.verdict = failedOpen
	}
}

func (ch *Check) read(answer *counting.Answer, source Source) {
	ch.Free = answer.Free
	ch.Reset = answer.Reset
	ch.Now = answer.Now
	ch.Source = source
	if ch.verdict == neverFits {
		return
	}
	ch.verdict = admitted
	if !answer.Allowed {
		ch.verdict = rejected
	}
	ch.Wait = answer.Wait
	ch.Pending = !answer.Allowed && ch.Tier.Policy.Kind == rules.Slots
	ch.Banned = false
}

// Answered reports whether the check has numbers.
func (ch *Check) Answered() bool { return ch.Source != FromNobody && ch.verdict != withdrawn }

// Refuses reports whether the request does not fit, even if only in a shadow.
func (ch *Check) Refuses() bool { return ch.verdict == rejected || ch.verdict == neverFits }

// Withdrawn reports whether the charge has been given back, for a later stage to make anew.
func (ch *Check) Withdrawn() bool { return ch.verdict == withdrawn }

// Violated reports whether the check rejects the request.
func (ch *Check) Violated() bool { return ch.Refuses() && !ch.Tier.Policy.Shadow }

// NeverFits reports whether the cost is above the whole quota.
func (ch *Check) NeverFits() bool { return ch.verdict == neverFits }

// Overage reports whether the settled use is above a soft limit.
func (ch *Check) Overage() bool {
	return ch.Free+ch.Open < 0 && ch.Tier.Rule.Soft && ch.verdict == admitted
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

// Settled returns the units used, without those that are open.
func (ch *Check) Settled() int64 { return max(ch.Used()-ch.Open, 0) }

// Name returns the policy's name in responses.
func (ch *Check) Name() string {
	if ch.NameSuffix == 0 {
		return ch.Tier.Policy.Label
	}
	return ch.Tier.Policy.Label + " (" + strconv.Itoa(int(ch.NameSuffix)) + ")"
}

// Outcome returns how the check ended.
func (ch *Check) Outcome() api.Outcome {
	switch {
	case ch.Violated():
		return api.Rejected
	case ch.Refuses():
		return api.ShadowRejected
	case ch.verdict == failedOpen:
		return api.FailedOpen
	case ch.verdict == unavailable:
		return api.Unavailable
	default:
		return api.Allowed
	}
}

// Quota returns the check as an application sees it.
func (ch *Check) Quota() api.Quota {
	p := ch.Tier.Policy
	q := api.Quota{
		Policy:     p.Name,
		Name:       ch.Name(),
		Outcome:    ch.Outcome(),
		Limit:      ch.Tier.Rule.Limit,
		Concurrent: p.Kind == rules.Slots,
		Remaining:  ch.Remaining(),
		Reset:      clock.Duration(ch.Reset),
		Soft:       ch.Tier.Rule.Soft,
		Banned:     ch.Banned,
		Hidden:     p.Hidden(),
		Local:      ch.Source == FromLocal,
	}
	if p.Kind != rules.Slots {
		q.Interval = clock.Duration(ch.Tier.Rule.Interval)
	}
	if ch.Answered() {
		q.Used = ch.Used()
	}
	if ch.Refuses() {
		q.Wait = clock.Duration(ch.Wait)
	}
	return q
}

// PeriodEnd returns when the aligned or anchored window of an answered check ends,
// or the zero time. An open window may end before its period, if the anchor has changed.
func (ch *Check) PeriodEnd(anchor time.Time) time.Time {
	end := ch.Tier.PeriodEnd(anchor, ch.Now)
	if !end.IsZero() && ch.Reset > 0 && ch.Tier.Rule.Algorithm == algorithm.FixedWindow {
		return time.UnixMicro(ch.Now + ch.Reset).In(end.Location())
	}
	return end
}
