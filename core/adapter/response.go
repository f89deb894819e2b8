package adapter

import (
	"cmp"
	"io"
	"net/http"

	"github.com/ratelimit/ratelimit/core/adapter/internal/rpc"
)

// This file follows an HTTP response for an Ending. A writer calls these methods before it
// passes anything on, so a client that has seen its status finds the refund made.
//
// That happens with the first byte or flush, and not with the header alone. On Gin and Echo a
// middleware further in may write an empty 200, while the handler's error is still on its way out.

// OverHTTP gives the Ending the headers in which a gRPC or Connect call has its timeout and its status.
func (e *Ending) OverHTTP(request, response http.Header) {
	if e.needsStatus {
		e.header = response
		e.deadline = rpc.Deadline(request)
	}
}

// TrustOKOnlyIf is for a framework that can tell whether its handler has answered. Until it has,
// a 200 is that of a middleware further in, and earns no refund even if it has a body.
func (e *Ending) TrustOKOnlyIf(handlerHasAnswered func() bool) {
	e.handlerHasAnswered = handlerHasAnswered
}

// Headed notes a status that has been written. Only the first final one counts.
func (e *Ending) Headed(status int) {
	final := status >= http.StatusOK || status == http.StatusSwitchingProtocols
	if e.status != 0 || !final {
		return
	}
	e.status = status
	e.call = rpc.ResponseOf(status, e.header)
	if e.awaited {
		e.End(status)
	}
}

// Sent is Headed for a response that now goes out, as with a flush. It makes the refunds, and so may call the store.
func (e *Ending) Sent(status int) {
	e.Headed(status)
	if e.status == 0 || e.call != nil || e.judged.Load() {
		return
	}
	if e.status == http.StatusOK && e.handlerHasAnswered != nil && !e.handlerHasAnswered() {
		return
	}
	e.judge(e.status)
}

// Writing is Sent for a part of the body. With an empty one it is only Headed.
func (e *Ending) Writing(status int, body []byte) {
	if len(body) == 0 {
		e.Headed(status)
		return
	}
	e.Sent(status)
	if !e.call.ReadsBody() {
		return
	}
	if own := e.call.Scan(body); own != StatusUnknown {
		e.judge(own)
	}
}

// WritingString is Writing for a string.
func (e *Ending) WritingString(status int, body string) {
	e.Headed(status)
	if e.call.ReadsBody() {
		e.Writing(status, []byte(body))
	} else if body != "" {
		e.Sent(status)
	}
}

// Copying is Writing for a ReadFrom. It returns the reader to copy from.
func (e *Ending) Copying(body io.Reader) io.Reader {
	// A copy that fails before its first byte leaves the handler free to send any status.
	if !e.HasSent() || e.call.ReadsBody() {
		return io.TeeReader(body, bodyWatcher{e})
	}
	e.Sent(e.status)
	return body // after a status, as from ServeContent, a file can still go out by sendfile
}

type bodyWatcher struct{ ending *Ending }

func (w bodyWatcher) Write(body []byte) (int, error) {
	w.ending.Writing(http.StatusOK, body)
	return len(body), nil
}

// HasSent reports whether a status has been written, even if no byte has gone out yet.
func (e *Ending) HasSent() bool { return e.status != 0 }

// Status returns the status that has been noted: 200 if there was none.
func (e *Ending) Status() int { return cmp.Or(e.status, http.StatusOK) }

// ownStatus returns a gRPC or Connect call's status in place of the HTTP one. If the call has
// sent none, an HTTP error stands, but a 200 says nothing and becomes StatusUnknown.
func (e *Ending) ownStatus(status int) int {
	call := e.call
	if call == nil { // a handler may set its headers and write nothing
		call = rpc.ResponseOf(status, e.header)
	}
	switch {
	case call == nil:
		return status
	case status == http.StatusOK:
		return call.Status()
	default:
		return cmp.Or(call.Status(), status)
	}
}
