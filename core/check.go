package core

import (
	"time"

	"github.com/ratelimit/ratelimit/core/store"
)

type checkState uint8

const (
	admitted checkState = iota
	rejected
	neverFits
	failedOpen
	unavailable
	withdrawn // refunded, to be charged again by identity
)

// source is who answered a check. Times of different sources do not compare.
type source uint8

const (
	fromNobody source = iota
	fromStore
	fromLocal
	fromLimiter
	fromOldLimiter // one that wants the X-RateLimit headers in every mode
)

// check is one policy's answer. Times are in microseconds.
type check struct {
	tier                        *tier
	counter                     uint64
	remaining, reset, wait, now int64
	state                       checkState
	source                      source
}

func (ch *check) record(op *store.Op, local bool) {
	res := &op.Outcome.Result
	ch.remaining, ch.reset, ch.now, ch.source = res.Remaining, res.Reset, op.Now, fromStore
	if local {
		ch.source = fromLocal
	}
	if ch.state != neverFits {
		if ch.wait = res.Wait; !res.Allowed {
			ch.state = rejected
		}
	}
}

func (ch *check) answered() bool { return ch.state <= neverFits && ch.source != fromNobody }
func (ch *check) refuses() bool  { return ch.state == rejected || ch.state == neverFits }
func (ch *check) violated() bool { return ch.refuses() && !ch.tier.policy.shadow }
func (ch *check) hidden() bool   { return ch.tier.policy.shadow || ch.tier.policy.spec.Hidden }

func (ch *check) outcome() Outcome {
	switch {
	case ch.violated():
		return Rejected
	case ch.refuses():
		return ShadowRejected
	case ch.state == failedOpen:
		return FailedOpen
	case ch.state == unavailable:
		return Unavailable
	default:
		return Allowed
	}
}

func (ch *check) quota() Quota {
	q := Quota{
		Policy:    ch.tier.policy.name,
		Name:      ch.tier.policy.label,
		Outcome:   ch.outcome(),
		Limit:     ch.tier.rule.Limit,
		Interval:  time.Duration(ch.tier.rule.Interval) * time.Microsecond,
		Remaining: ch.remaining,
		Reset:     time.Duration(ch.reset) * time.Microsecond,
		Hidden:    ch.hidden(),
	}
	if ch.refuses() {
		q.Wait = time.Duration(ch.wait) * time.Microsecond
	}
	return q
}
