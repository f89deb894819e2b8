package adapter

import (
	"net/http"
	"strconv"
	"sync"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter/internal/header"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
)

var bodies = sync.Pool{New: func() any { return new([]byte) }}

// Respond sends a decision that does not allow: the headers, and then one body.
// That is an own limiter's response if it gave one, or else whatever body writes,
// or with a nil body the standard problem.
func Respond(w http.ResponseWriter, r *http.Request, decision core.Decision, body func(core.Decision)) {
	d := (*decide.Decision)(&decision)
	if !d.Whole() {
		complete(d, carrierOf(r.Context()), nil)
	}
	own := d.Receipt().Response()
	header.Reject(w.Header(), d, own == nil && body == nil)
	switch {
	case own != nil:
		own.ServeHTTP(w, r)
	case body != nil:
		body(decision)
	default:
		buffer, _ := bodies.Get().(*[]byte)
		*buffer = appendProblem((*buffer)[:0], d)
		w.WriteHeader(decision.Status())
		_, _ = w.Write(*buffer) // a client that has left cannot be told
		bodies.Put(buffer)
	}
}

// complete adds to a rejection what the request has used up on its way, under
// every engine but one, as the wait has to cover that too.
func complete(d *decide.Decision, outer *carrier, except *decide.Engine) {
	for _, c := range outer.latest() {
		var earlier progress
		if c.engine != except && c.state.peek(&earlier) {
			d.After(&earlier.decision)
		}
	}
	d.MarkWhole()
}

// appendProblem writes the body of a rejection, as in RFC 9457. Package json would
// take longer than the decision ("Rejecting" in examples/bench). Names are
// printable ASCII, for which Go's quoting is JSON's.
func appendProblem(b []byte, d *decide.Decision) []byte {
	const types = `{"type":"https://iana.org/assignments/http-problem-types#`
	switch {
	case d.Outcome == decide.Unavailable:
		return append(b, `{"type":"about:blank","title":"Service Unavailable","status":503,`+
			`"detail":"The request's quota cannot be checked right now. Try again shortly."}`+"\n"...)
	case d.Blocked():
		b = append(b, types+`abnormal-usage-detected","title":"Abnormal Usage Detected","status":429,"detail":"This client is blocked.`...)
		return append(appendWait(b, d), "\"}\n"...)
	}
	b = append(b, types+`quota-exceeded","title":"Quota Exceeded","status":429,"detail":"`...)
	if d.NeverFits() {
		b = append(b, "The request costs more than the whole quota, so waiting will not help."...)
	} else {
		b = appendWait(append(b, "Too many requests."...), d)
	}
	b = append(b, `","violated-policies":[`...)
	for i := range d.Len() {
		if ch := d.At(i); ch.Violated() && !ch.Tier.Policy.Hidden {
			if b[len(b)-1] != '[' {
				b = append(b, ',')
			}
			b = header.AppendName(b, ch)
		}
	}
	return append(b, "]}\n"...)
}

func appendWait(b []byte, d *decide.Decision) []byte {
	if d.RetryAfter <= 0 {
		return b
	}
	return append(strconv.AppendInt(append(b, " Try again in "...), header.Seconds(d.RetryAfter.Microseconds()), 10), " s."...)
}
