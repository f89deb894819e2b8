package httpadapter

import (
	"net/http"
	"sync"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/adapter/internal/header"
	"github.com/ratelimit/ratelimit/core/adapter/internal/rpc"
	"github.com/ratelimit/ratelimit/core/adapter/internal/wording"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
)

// The standard bodies are problems, as in RFC 9457. Package json would take longer than
// the decision does ("Rejecting" in examples/bench), so they are put together from these.
const (
	problemTypes = `{"type":"https://iana.org/assignments/http-problem-types#`

	quotaExceeded = problemTypes + `quota-exceeded","title":"Quota Exceeded","status":429,"detail":"`
	blocked       = problemTypes + `abnormal-usage-detected","title":"Abnormal Usage Detected","status":429,"detail":"`
	unavailable   = `{"type":"about:blank","title":"Service Unavailable","status":503,"detail":"`
)

var bodies = sync.Pool{New: func() any { return new([]byte) }}

// Respond sends a decision that does not allow: the headers, and then one body.
// That is an own limiter's response if it gave one, or else whatever body writes,
// or with a nil body the standard problem. A gRPC or Connect call could read none of
// them, and gets its own protocol's error.
func Respond(w http.ResponseWriter, r *http.Request, d core.Decision, body func(core.Decision)) {
	if rpc.ProtocolOf(r) != rpc.None {
		rejectCall(w, r, d)
		return
	}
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

func rejectCall(w http.ResponseWriter, r *http.Request, d core.Decision) {
	rejection := adapter.Reject(r.Context(), d, w.Header())
	w.Header().Set("Cache-Control", "no-store")
	if value := rejection.Pushback(rpc.Deadline(r.Header)); value != "" {
		w.Header().Set(adapter.PushbackName, value)
	}
	code := rpc.ResourceExhausted
	if d.Outcome == core.Unavailable {
		code = rpc.Unavailable
	}
	rpc.Reject(w, r, code, rejection.Detail)
}

func appendProblem(b []byte, d *core.Decision) []byte {
	result := opaque.Result(d)
	opening := quotaExceeded
	switch {
	case d.Outcome == core.Unavailable:
		opening = unavailable
	case result.Blocked():
		opening = blocked
	}
	b = append(b, opening...)
	b = wording.AppendDetail(b, d)
	if opening != quotaExceeded {
		return append(b, "\"}\n"...)
	}

	b = append(b, `","violated-policies":[`...)
	separator := ""
	for i := range result.Len() {
		if ch := result.At(i); wording.Names(ch) {
			b = append(b, separator...)
			b = header.AppendName(b, ch) // names are printable ASCII, for which Go's quoting is JSON's
			separator = ","
		}
	}
	return append(b, "]}\n"...)
}
