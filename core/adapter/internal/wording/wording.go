// Package wording says what a rejection means, in the same words on every transport. They
// are ASCII, and need no escapes in JSON.
package wording

import (
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
)

// AppendDetail appends the sentences for a decision that does not allow.
func AppendDetail(b []byte, d *core.Decision) []byte {
	switch result := opaque.Result(d); {
	case d.Outcome == core.Unavailable:
		return append(b, "The request's quota cannot be checked right now. Try again shortly."...)
	case result.Blocked():
		return appendWait(append(b, "This client is blocked."...), d)
	case result.NeverFits():
		return append(b, "The request costs more than the whole quota, so waiting will not help."...)
	default:
		return appendWait(append(b, "Too many requests."...), d)
	}
}

// Names reports whether a rejection names a check's policy as violated.
func Names(ch *decide.Check) bool { return ch.Violated() && !ch.Tier.Policy.Hidden() }

// longWait is that from which people would rather read a date than seconds.
const longWait = time.Hour

func appendWait(b []byte, d *core.Decision) []byte {
	decided := opaque.Result(d).Now()
	switch {
	case d.RetryAfter <= 0:
		return b
	case d.RetryAfter > longWait && decided != 0:
		over := time.Unix(clock.Seconds(decided+d.RetryAfter.Microseconds()), 0).UTC()
		b = append(b, " Try again at "...)
		b = over.AppendFormat(b, time.RFC3339) // the one layout that package time formats quickly
		return append(b, '.')
	default:
		b = append(b, " Try again in "...)
		b = strconv.AppendInt(b, clock.Seconds(d.RetryAfter.Microseconds()), 10)
		return append(b, " s."...)
	}
}
