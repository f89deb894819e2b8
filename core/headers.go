package core

import (
	"net/http"
	"strconv"
	"strings"
	"unsafe"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

// This file is all that knows the syntax of the quota headers. RateLimit and
// RateLimit-Policy are RFC 9651 lists, as in draft-ietf-httpapi-ratelimit-headers
// -10 and -11. The names are in Go's canonical case, so that Header.Get finds them.
const (
	headerQuota      = "Ratelimit"
	headerPolicy     = "Ratelimit-Policy"
	headerLimit      = "X-Ratelimit-Limit"
	headerRemaining  = "X-Ratelimit-Remaining"
	headerReset      = "X-Ratelimit-Reset"
	headerRetryAfter = "Retry-After"

	// maxHeaderNumber is the largest integer of RFC 9651.
	maxHeaderNumber = 999_999_999_999_999
	second          = 1_000_000
)

// seconds rounds microseconds up.
func seconds(microseconds int64) int64 { return (microseconds + second - 1) / second }

// printable makes any text fit for a header.
func printable(text string) string {
	text = strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '_'
		}
		return r
	}, text)
	return text[:min(len(text), maxName)]
}

// quote spells printable text as an RFC 9651 string, whose escapes are Go's.
func quote(text string) string { return strconv.Quote(text) }

// describe prepares the parts of the headers that are the same for every request.
func (t *tier) describe() {
	t.limit = strconv.FormatInt(t.rule.Limit, 10)
	t.item = t.policy.quoted + ";q=" + t.limit
	if w := t.rule.Interval; w > 0 && w%second == 0 && t.rule.Align != algorithm.AlignMonth {
		t.item += ";w=" + strconv.FormatInt(w/second, 10)
	}
}

// setRejectionHeaders replaces what earlier stages sent.
func (d *Decision) setRejectionHeaders(h http.Header) {
	if d.RetryAfter > 0 {
		h[headerRetryAfter] = []string{strconv.FormatInt(seconds(d.RetryAfter.Microseconds()), 10)}
	}
	if d.Outcome != Rejected || d.headers == HeadersNone {
		return
	}
	for _, name := range [...]string{headerQuota, headerLimit, headerRemaining, headerReset} {
		delete(h, name)
	}
	d.setQuotaHeaders(h, nil)
}

// headerSpace is room for the values of one response and for their text, so that
// they cost one allocation between them (TestAllocations). It is filled once.
type headerSpace struct {
	values [5]string
	text   [48]byte
}

func (s *headerSpace) keep(text []byte) string {
	if len(text) > len(s.text) {
		return string(text)
	}
	return unsafe.String(&s.text[0], copy(s.text[:], text))
}

// setQuotaHeaders allocates the space unless it is given.
func (d *Decision) setQuotaHeaders(h http.Header, space *headerSpace) {
	var buffer [192]byte
	text, policies := buffer[:0], ""
	if d.headers != HeadersXRateLimit {
		text = d.appendQuotas(text)
	}
	quotaEnd := len(text)
	if d.headers != HeadersXRateLimit {
		text, policies = d.appendPolicies(text)
	}
	policyEnd, remainingEnd := len(text), 0
	tightest, reset := d.tightest()
	if tightest != nil {
		text = strconv.AppendInt(text, tightest.remaining, 10)
		if remainingEnd = len(text); reset > 0 {
			text = strconv.AppendInt(text, seconds(tightest.now+reset), 10)
		}
	}
	if len(text) == 0 && policies == "" {
		return
	}

	if space == nil {
		space = new(headerSpace)
	}
	all := space.keep(text)
	setHeader(h, headerQuota, all[:quotaEnd], space.values[0:1:1])
	setHeader(h, headerPolicy, policies+all[quotaEnd:policyEnd], space.values[1:2:2])
	if tightest != nil {
		setHeader(h, headerLimit, tightest.tier.limit, space.values[2:3:3])
		setHeader(h, headerRemaining, all[policyEnd:remainingEnd], space.values[3:4:4])
		setHeader(h, headerReset, all[remainingEnd:], space.values[4:5:5])
	}
}

func setHeader(h http.Header, name, value string, space []string) {
	if value != "" {
		space[0], h[name] = value, space
	}
}

// shown reports whether a check belongs in RateLimit, and with what time.
func (d *Decision) shown(i int) (t int64, ok bool) {
	ch := d.at(i)
	switch {
	case !ch.public():
		return 0, false
	case d.Outcome == Rejected:
		return d.waitFor(i)
	default:
		return ch.reset, true
	}
}

// public reports whether a check has numbers that clients may see.
func (ch *check) public() bool { return ch.answered() && !ch.hidden() && ch.tier.item != "" }

func (d *Decision) appendQuotas(text []byte) []byte {
	for i := range d.len() {
		t, ok := d.shown(i)
		if !ok {
			continue
		}
		if len(text) > 0 {
			text = append(text, ", "...)
		}
		ch := d.at(i)
		text = strconv.AppendInt(append(append(text, ch.tier.policy.quoted...), ";r="...), ch.remaining, 10)
		if t > 0 {
			text = strconv.AppendInt(append(text, ";t="...), seconds(t), 10)
		}
	}
	return text
}

// appendPolicies returns the text of a lone policy as it is, without copying.
func (d *Decision) appendPolicies(text []byte) (_ []byte, lone string) {
	if ch := d.at(0); d.len() == 1 && ch.public() {
		return text, ch.tier.item
	}
	start := len(text)
	for i := range d.len() {
		if ch := d.at(i); ch.public() {
			if len(text) > start {
				text = append(text, ", "...)
			}
			text = append(text, ch.tier.item...)
		}
	}
	return text, ""
}

// tightest picks the check for the X-RateLimit headers: of a rejection the one
// with the longest wait, and else the one with the least left.
func (d *Decision) tightest() (tightest *check, reset int64) {
	for i := range d.len() {
		ch := d.at(i)
		if d.headers == HeadersIETF && ch.source != fromOldLimiter {
			continue
		}
		t, ok := d.shown(i)
		if !ok {
			continue
		}
		tied := tightest != nil && (d.Outcome == Rejected || ch.remaining == tightest.remaining)
		if tightest == nil || tied && t > reset || !tied && ch.remaining < tightest.remaining {
			tightest, reset = ch, t
		}
	}
	return tightest, reset
}
