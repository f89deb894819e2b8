package header

import (
	"net/http"
	"strconv"

	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// writeTightest sets the X-RateLimit headers, which have room for one policy,
// unless another engine has set them for a tighter one.
func writeTightest(h http.Header, d *decide.Decision, mode rules.HeaderMode, space *Space) {
	ch, reset := tightest(d, mode)
	if ch == nil {
		return
	}
	if earlier := h[remainingName]; len(earlier) > 0 {
		if remaining, err := strconv.ParseInt(earlier[0], 10, 64); err == nil && remaining < ch.Remaining() {
			return
		}
		delete(h, resetName)
	}
	var buffer [20]byte
	space.set(h, limitName, ch.Tier.Text.Limit)
	space.set(h, remainingName, space.keep(strconv.AppendInt(buffer[:0], ch.Remaining(), 10)))
	if reset > 0 {
		space.set(h, resetName, space.keep(strconv.AppendInt(buffer[:0], Seconds(ch.Now+reset), 10)))
	}
}

// tightest picks, of a rejection, the check with the longest wait, and else the
// one with the least left.
func tightest(d *decide.Decision, mode rules.HeaderMode) (tightest *decide.Check, reset int64) {
	always := mode == rules.HeadersXRateLimit || mode == rules.HeadersBoth
	for i := range d.Len() {
		ch := d.At(i)
		if !always && ch.Source != decide.FromOldLimiter {
			continue
		}
		t, ok := shown(d, i)
		if !ok {
			continue
		}
		tied := tightest != nil && (d.Outcome == decide.Rejected || ch.Remaining() == tightest.Remaining())
		if tightest == nil || tied && t > reset || !tied && ch.Remaining() < tightest.Remaining() {
			tightest, reset = ch, t
		}
	}
	return tightest, reset
}
