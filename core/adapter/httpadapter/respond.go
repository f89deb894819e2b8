package httpadapter

import (
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/adapter/internal/header"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
)

// The standard bodies are problems, as in RFC 9457. Package json would take longer than
// the decision does ("Rejecting" in examples/bench), so they are put together from these.
const (
	problemTypes = `{"type":"https://iana.org/assignments/http-problem-types#`

	quotaExceeded = problemTypes + `quota-exceeded","title":"Quota Exceeded","status":429,"detail":"`
	blocked       = problemTypes + `abnormal-usage-detected","title":"Abnormal Usage Detected","status":429,"detail":"This client is blocked.`
	unavailable   = `{"type":"about:blank","title":"Service Unavailable","status":503,` +
		`"detail":"The request's quota cannot be checked right now. Try again shortly."}` + "\n"
)

var bodies = sync.Pool{New: func() any { return new([]byte) }}

// Respond sends a decision that does not allow: the headers, and then one body.
// That is an own limiter's response if it gave one, or else whatever body writes,
// or with a nil body the standard problem.
func Respond(w http.ResponseWriter, r *http.Request, d core.Decision, body func(core.Decision)) {
	adapter.AddEarlier(r.Context(), &d)
	result := opaque.Result(&d)
	standard := result.Response == nil && body == nil
	header.Reject(w.Header(), result, d.RetryAfter, standard)
	switch {
	case result.Response != nil:
		result.Response.ServeHTTP(w, r)
	case body != nil:
		body(d)
	default:
		buffer, _ := bodies.Get().(*[]byte)
		*buffer = appendProblem((*buffer)[:0], &d)
		w.WriteHeader(d.Status())
		_, _ = w.Write(*buffer) // a client that has left cannot be told
		bodies.Put(buffer)
	}
}

func appendProblem(b []byte, d *core.Decision) []byte {
	result := opaque.Result(d)
	if d.Outcome == core.Unavailable {
		return append(b, unavailable...)
	}
	if result.Blocked() {
		b = append(b, blocked...)
		b = appendWait(b, d)
		return append(b, "\"}\n"...)
	}

	b = append(b, quotaExceeded...)
	if result.NeverFits() {
		b = append(b, "The request costs more than the whole quota, so waiting will not help."...)
	} else {
		b = append(b, "Too many requests."...)
		b = appendWait(b, d)
	}
	b = append(b, `","violated-policies":[`...)
	separator := ""
	for i := range result.Len() {
		if ch := result.At(i); ch.Violated() && !ch.Tier.Policy.Hidden {
			b = append(b, separator...)
			b = header.AppendName(b, ch) // names are printable ASCII, for which Go's quoting is JSON's
			separator = ","
		}
	}
	return append(b, "]}\n"...)
}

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
