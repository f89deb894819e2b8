// Package header writes the quota headers. RateLimit and RateLimit-Policy are
// RFC 9651 lists, as in draft-ietf-httpapi-ratelimit-headers-10 and -11, or in -12.
//
// A stage adds to the lists that the response has, so the policies of every stage
// and engine end up in them.
package header

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
)

// The names are in Go's canonical case, so that Header.Get finds them.
const (
	quotaName     = "Ratelimit"
	policyName    = "Ratelimit-Policy"
	limitName     = "X-Ratelimit-Limit"
	remainingName = "X-Ratelimit-Remaining"
	resetName     = "X-Ratelimit-Reset"
)

// HasQuotas reports whether Admit can have anything to add.
func HasQuotas(result *decide.Result) bool {
	return result.Len() > result.Resumed() && result.Rules.Headers != api.HeadersNone
}

// Admit adds the quotas of a middleware that has admitted the request.
func Admit(h http.Header, result *decide.Result) {
	if !HasQuotas(result) {
		return
	}
	mode := result.Rules.Headers
	v := newValues(sendsXRateLimit(mode), result.Len() > 1)
	if mode != api.HeadersXRateLimit {
		policies := list(h, policyName)
		quotas := append(v.draft(), list(h, quotaName)...)
		from := firstUnlisted(policies, result)
		v.set(h, policyName, addPolicies(policies, result, from))
		v.set(h, quotaName, v.keep(appendQuotas(quotas, result, from)))
	}
	writeTightest(h, result, &v)
}

// Reject sets the headers of a decision that does not allow. RateLimit then has
// only what stands in the way of a retry. problem says that the body is the standard one.
func Reject(h http.Header, result *decide.Result, retryAfter time.Duration, problem bool) {
	v := newValues(true, false)
	showsQuotas := result.Outcome() == api.Rejected && result.Rules.Headers != api.HeadersNone
	forbidCaching(h)
	if showsQuotas && len(h) > 0 {
		for _, name := range [...]string{quotaName, limitName, remainingName, resetName} {
			delete(h, name)
		}
	}

	v.set(h, "Cache-Control", "no-store")
	if problem {
		v.set(h, "Content-Type", "application/problem+json")
	}
	if retryAfter > 0 {
		seconds := strconv.AppendInt(v.draft(), clock.Seconds(retryAfter.Microseconds()), 10)
		v.set(h, "Retry-After", v.keep(seconds))
	}
	if !showsQuotas {
		return
	}
	if result.Rules.Headers != api.HeadersXRateLimit {
		policies := list(h, policyName)
		v.set(h, policyName, addPolicies(policies, result, firstUnlisted(policies, result)))
		v.set(h, quotaName, v.keep(appendQuotas(v.draft(), result, 0)))
	}
	writeTightest(h, result, &v)
}

// firstUnlisted returns the index of the first check that RateLimit-Policy lacks. It
// lacks all if a middleware in between has brought a writer of its own.
func firstUnlisted(policies string, result *decide.Result) int {
	if policies == "" {
		return 0
	}
	return result.Resumed()
}

// forbidCaching keeps a rejection from being served to other clients, whatever
// earlier middleware has said of the page that it stands in for.
func forbidCaching(h http.Header) {
	if len(h) == 0 {
		return
	}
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

// list joins a header's lines.
func list(h http.Header, name string) string {
	if len(h) == 0 {
		return ""
	}
	return strings.Join(h[name], ", ")
}

// public reports whether a check has numbers that clients may see.
func public(ch *decide.Check) bool {
	return ch.Answered() && !ch.Tier.Policy.Hidden() && ch.Tier.Text.Item != ""
}

// shown reports whether a check belongs in RateLimit, and with what time.
func shown(result *decide.Result, i int) (microseconds int64, ok bool) {
	switch ch := result.At(i); {
	case !public(ch):
		return 0, false
	case result.Outcome() == api.Rejected:
		return result.WaitFor(i)
	default:
		return ch.Reset, true
	}
}

// appendQuotas appends the items of RateLimit, for the checks from an index on.
func appendQuotas(text []byte, result *decide.Result, from int) []byte {
	remaining, reset := byte('r'), byte('t')
	if result.Rules.Headers == api.HeadersIETF12 {
		remaining, reset = 'a', 'w'
	}
	for i := from; i < result.Len(); i++ {
		microseconds, ok := shown(result, i)
		if !ok {
			continue
		}
		ch := result.At(i)
		text = startItem(text, ch)
		text = appendParameter(text, remaining, ch.Remaining())
		if microseconds > 0 {
			text = appendParameter(text, reset, clock.Seconds(microseconds))
		}
	}
	return text
}

func appendParameter(text []byte, name byte, value int64) []byte {
	text = append(text, ';', name, '=')
	return strconv.AppendInt(text, value, 10)
}

// startItem appends a check's name to a list.
func startItem(text []byte, ch *decide.Check) []byte {
	if len(text) > 0 {
		text = append(text, ", "...)
	}
	return AppendName(text, ch)
}

// AppendName appends a check's name, in quotes.
func AppendName(text []byte, ch *decide.Check) []byte {
	if ch.NameSuffix > 0 {
		return strconv.AppendQuote(text, ch.Name())
	}
	return append(text, ch.Tier.Text.Name...)
}
