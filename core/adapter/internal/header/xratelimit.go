package header

import (
	"net/http"
	"strconv"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
)

func sendsXRateLimit(mode api.HeaderMode) bool {
	return mode == api.HeadersXRateLimit || mode == api.HeadersBoth
}

// writeTightest sets the X-RateLimit headers, which have room for one policy,
// unless another engine has set them for a tighter one.
func writeTightest(h http.Header, result *decide.Result, v *values) {
	if !sendsXRateLimit(result.Rules.Headers) && !result.Rules.HasLimiters() { // an own limiter may ask for them
		return
	}
	ch, reset := tightest(result)
	if ch == nil {
		return
	}
	if earlier := h[remainingName]; len(earlier) > 0 {
		if remaining, err := strconv.ParseInt(earlier[0], 10, 64); err == nil && remaining < ch.Remaining() {
			return
		}
		delete(h, resetName)
	}
	v.set(h, limitName, ch.Tier.Text.Limit)
	v.set(h, remainingName, v.keep(strconv.AppendInt(v.draft(), ch.Remaining(), 10)))
	if reset > 0 {
		v.set(h, resetName, v.keep(strconv.AppendInt(v.draft(), clock.Seconds(ch.Now+reset), 10)))
	}
}

// tightest picks, of a rejection, the check with the longest wait. Otherwise it picks
// the one with the least left, and among equals the one that resets last.
func tightest(result *decide.Result) (tightest *decide.Check, reset int64) {
	forAll := sendsXRateLimit(result.Rules.Headers)
	for i := range result.Len() {
		ch := result.At(i)
		if !forAll && !ch.Tier.Text.AlwaysXRateLimit {
			continue
		}
		microseconds, ok := shown(result, i)
		if !ok {
			continue
		}
		var tighter bool
		switch {
		case tightest == nil:
			tighter = true
		case result.Outcome() == api.Rejected || ch.Remaining() == tightest.Remaining():
			tighter = microseconds > reset
		default:
			tighter = ch.Remaining() < tightest.Remaining()
		}
		if tighter {
			tightest, reset = ch, microseconds
		}
	}
	return tightest, reset
}
