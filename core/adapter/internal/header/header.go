// Package header writes the quota headers. RateLimit and RateLimit-Policy are
// RFC 9651 lists, as in draft-ietf-httpapi-ratelimit-headers-10 and -11,
// or in -12.
//
// A stage adds to what the response has, so it needs to know nothing of the
// stages and engines before it.
package header

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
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

var quotaNames = [...]string{quotaName, limitName, remainingName, resetName}

// Seconds rounds microseconds up.
func Seconds(microseconds int64) int64 { return (microseconds + second - 1) / second }

// Admit adds the quotas of a stage that admitted the request, from check number
// from. more says that a further stage may follow.
func Admit(h http.Header, d *decide.Decision, from int, space *Space, more bool) {
	mode := d.Rules().Spec.Headers
	if mode == rules.HeadersNone || from == d.Len() {
		return
	}
	var quotas, policies []string
	if len(h) > 0 {
		quotas, policies = h[quotaName], h[policyName]
	}
	if policies == nil {
		from = 0 // a middleware in between may have brought a writer of its own
	}
	space.reserve(mode == rules.HeadersXRateLimit || mode == rules.HeadersBoth, more)
	if mode != rules.HeadersXRateLimit {
		var buffer [192]byte
		space.policy = space.replace(h, policyName, policies, space.policy, addPolicies(list(policies), d, from))
		space.quota = space.replace(h, quotaName, quotas, space.quota, space.keep(appendQuotas(append(buffer[:0], list(quotas)...), d, from)))
	}
	writeTightest(h, d, mode, space)
}

// Reject sets the headers of a decision that does not allow. RateLimit then has
// only what stands in the way of a retry. problem says that the body is the standard one.
func Reject(h http.Header, d *decide.Decision, problem bool) {
	var space Space
	var buffer [192]byte
	var policies string
	inherited := len(h) > 0
	if inherited {
		policies = list(h[policyName])
		forbidCaching(h)
	}
	space.reserve(true, false)
	space.set(h, "Cache-Control", "no-store")
	if problem {
		space.set(h, "Content-Type", "application/problem+json")
	}
	if d.RetryAfter > 0 {
		space.set(h, "Retry-After", space.keep(strconv.AppendInt(buffer[:0], Seconds(d.RetryAfter.Microseconds()), 10)))
	}
	if d.Outcome != decide.Rejected || d.Rules() == nil || d.Rules().Spec.Headers == rules.HeadersNone {
		return
	}
	mode, from := d.Rules().Spec.Headers, d.Stage()
	if policies == "" {
		from = 0
	}
	for i := 0; inherited && i < len(quotaNames); i++ {
		delete(h, quotaNames[i])
	}
	if mode != rules.HeadersXRateLimit {
		space.set(h, policyName, addPolicies(policies, d, from))
		space.set(h, quotaName, space.keep(appendQuotas(buffer[:0], d, 0)))
	}
	writeTightest(h, d, mode, &space)
}

// forbidCaching keeps a rejection from being served to other clients, whatever
// earlier middleware has said of the page that it stands in for.
func forbidCaching(h http.Header) {
	for name := range h {
		switch name {
		case "Expires", "Etag", "Last-Modified", "Age", "Surrogate-Control", "Edge-Control", "X-Accel-Expires":
			delete(h, name)
		default:
			if strings.HasSuffix(name, "-Cache-Control") { // those that CDNs read first
				delete(h, name)
			}
		}
	}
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
	left, until := byte('r'), byte('t')
	if d.Rules().Spec.Headers == rules.HeadersIETF12 {
		left, until = 'a', 'w'
	}
	for i := from; i < d.Len(); i++ {
		if t, ok := shown(d, i); ok {
			ch := d.At(i)
			text = strconv.AppendInt(append(appendName(text, ch), ';', left, '='), ch.Remaining(), 10)
			if t > 0 {
				text = strconv.AppendInt(append(text, ';', until, '='), Seconds(t), 10)
			}
		}
	}
	return text
}

// addPolicies returns RateLimit-Policy with the checks from a number on. The text
// is the same for most requests, so each policy keeps the latest that it ended.
func addPolicies(before string, d *decide.Decision, from int) string {
	for i := from; i < d.Len(); i++ {
		ch := d.At(i)
		if !public(ch) {
			continue
		}
		if before == "" {
			before = ch.Tier.Text.Item
			continue
		}
		latest := ch.Tier.Text.Latest.Load()
		if latest == nil || latest.Before != before {
			latest = addPolicy(before, ch)
			ch.Tier.Text.Latest.Store(latest)
		}
		// A handler's Take may have asked a policy again that the list has.
		if !latest.Repeats || d.Outcome != decide.Rejected {
			before, ch.Twin = latest.After, latest.Twin
		}
	}
	return before
}

// appendName starts an item of a list.
func appendName(text []byte, ch *decide.Check) []byte {
	if len(text) > 0 {
		text = append(text, ", "...)
	}
	return AppendName(text, ch)
}

// AppendName appends a check's name, in quotes.
func AppendName(text []byte, ch *decide.Check) []byte {
	if ch.Twin > 0 {
		return strconv.AppendQuote(text, ch.Name())
	}
	return append(text, ch.Tier.Text.Name...)
}
