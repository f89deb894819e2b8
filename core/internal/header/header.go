// Package header writes the quota headers. RateLimit and RateLimit-Policy are
// RFC 9651 lists, as in draft-ietf-httpapi-ratelimit-headers-10 and -11.
//
// A stage adds to what the response has, so it needs to know nothing of the
// stages and engines before it.
package header

import (
	"net/http"
	"strconv"
	"strings"
	"unsafe"

	"github.com/ratelimit/ratelimit/core/internal/decide"
	"github.com/ratelimit/ratelimit/core/internal/rules"
)

// The names are in Go's canonical case, so that Header.Get finds them.
const (
	quotaName     = "Ratelimit"
	policyName    = "Ratelimit-Policy"
	limitName     = "X-Ratelimit-Limit"
	remainingName = "X-Ratelimit-Remaining"
	resetName     = "X-Ratelimit-Reset"

	second = 1_000_000
)

// Seconds rounds microseconds up.
func Seconds(microseconds int64) int64 { return (microseconds + second - 1) / second }

// Space is room for header values and their text, so that a stage's cost one
// allocation between them (TestAllocations). Nothing in it is overwritten.
type Space struct {
	values               [5]string
	text                 [46]byte
	usedValues, usedText uint8
}

func (s *Space) keep(text []byte) string {
	free := s.text[s.usedText:]
	if len(text) == 0 || len(text) > len(free) {
		return string(text)
	}
	s.usedText += uint8(copy(free, text))
	return unsafe.String(&free[0], len(text))
}

func (s *Space) set(h http.Header, name, value string) {
	switch i := int(s.usedValues); {
	case value == "":
	case i < len(s.values):
		s.values[i], h[name] = value, s.values[i:i+1:i+1]
		s.usedValues++
	default:
		h[name] = []string{value}
	}
}

// Admit adds the quotas of a stage that admitted the request, from check number
// from. It allocates the space unless it is given.
func Admit(h http.Header, d *decide.Decision, from int, space *Space) {
	mode := d.Rules().Spec.Headers
	if mode == rules.HeadersNone || from == d.Len() {
		return
	}
	var quotas, policies string
	if len(h) > 0 {
		quotas, policies = list(h[quotaName]), list(h[policyName])
	}
	if policies == "" {
		from = 0 // a middleware in between may have brought a writer of its own
	}
	write(h, d, mode, from, from, quotas, policies, space)
}

// Reject sets the headers of a decision that does not allow. RateLimit then has
// only what stands in the way of a retry.
func Reject(h http.Header, d *decide.Decision, space *Space) {
	if d.RetryAfter > 0 {
		var buffer [20]byte
		space.set(h, "Retry-After", space.keep(strconv.AppendInt(buffer[:0], Seconds(d.RetryAfter.Microseconds()), 10)))
	}
	if d.Outcome != decide.Rejected || d.Rules() == nil || d.Rules().Spec.Headers == rules.HeadersNone {
		return
	}
	policies, from := list(h[policyName]), d.Stage()
	if policies == "" {
		from = 0
	}
	for _, name := range [...]string{quotaName, limitName, remainingName, resetName} {
		delete(h, name)
	}
	write(h, d, d.Rules().Spec.Headers, 0, from, "", policies, space)
}

// write adds to two lists, from the check of each number on.
func write(h http.Header, d *decide.Decision, mode rules.HeaderMode, quotasFrom, policiesFrom int, quotas, policies string, space *Space) {
	if space == nil {
		space = new(Space)
	}
	if mode != rules.HeadersXRateLimit {
		var buffer [192]byte
		if lone := d.At(0); d.Len() == 1 && policies == "" && public(lone) {
			space.set(h, policyName, lone.Tier.Text.Item)
		} else {
			space.set(h, policyName, space.keep(appendPolicies(append(buffer[:0], policies...), d, policiesFrom)))
		}
		space.set(h, quotaName, space.keep(appendQuotas(append(buffer[:0], quotas...), d, quotasFrom)))
	}
	writeTightest(h, d, mode, space)
}

func list(lines []string) string {
	if len(lines) == 1 {
		return lines[0]
	}
	return strings.Join(lines, ", ")
}

// public reports whether a check has numbers that clients may see.
func public(ch *decide.Check) bool {
	return ch.Answered() && !ch.Tier.Policy.Hidden && ch.Tier.Text.Item != ""
}

// shown reports whether a check belongs in RateLimit, and with what time.
func shown(d *decide.Decision, i int) (t int64, ok bool) {
	switch ch := d.At(i); {
	case !public(ch):
		return 0, false
	case d.Outcome == decide.Rejected:
		return d.WaitFor(i)
	default:
		return ch.Reset, true
	}
}

func appendQuotas(text []byte, d *decide.Decision, from int) []byte {
	for i := from; i < d.Len(); i++ {
		if t, ok := shown(d, i); ok {
			ch := d.At(i)
			text = strconv.AppendInt(append(appendName(text, ch), ";r="...), ch.Remaining, 10)
			if t > 0 {
				text = strconv.AppendInt(append(text, ";t="...), Seconds(t), 10)
			}
		}
	}
	return text
}

func appendPolicies(text []byte, d *decide.Decision, from int) []byte {
	for i := from; i < d.Len(); i++ {
		if ch := d.At(i); public(ch) && nameApart(text, ch, d.Outcome == decide.Rejected) {
			text = append(appendName(text, ch), ch.Tier.Text.Item[len(ch.Tier.Text.Name):]...)
		}
	}
	return text
}

// appendName starts an item of a list.
func appendName(text []byte, ch *decide.Check) []byte {
	if len(text) > 0 {
		text = append(text, ", "...)
	}
	if ch.Twin > 0 {
		return strconv.AppendQuote(text, ch.Name())
	}
	return append(text, ch.Tier.Text.Name...)
}
