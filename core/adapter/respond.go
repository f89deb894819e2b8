package adapter

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/decide"
	"github.com/ratelimit/ratelimit/core/internal/header"
)

// problem is the body of a rejection, as in RFC 9457.
type problem struct {
	Type     string   `json:"type"`
	Title    string   `json:"title"`
	Status   int      `json:"status"`
	Detail   string   `json:"detail"`
	Violated []string `json:"violated-policies,omitzero"`
}

// Respond sends a decision that does not allow: the headers, and then one body.
// That is an own limiter's response if it gave one, or else whatever body writes,
// or with a nil body the standard problem.
func Respond(w http.ResponseWriter, r *http.Request, decision core.Decision, body func(core.Decision)) {
	d := (*decide.Decision)(&decision)
	if !d.Whole() {
		complete(d, carrierOf(r.Context()), nil)
	}
	header.Reject(w.Header(), d)
	switch own := d.Receipt().Response(); {
	case own != nil:
		own.ServeHTTP(w, r)
	case body != nil:
		body(decision)
	default:
		w.Header().Set("Content-Type", "application/problem+json")
		w.WriteHeader(decision.Status())
		_ = json.NewEncoder(w).Encode(problemOf(d)) // a client that has left cannot be told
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

func problemOf(d *decide.Decision) problem {
	if d.Outcome == decide.Unavailable {
		return problem{
			Type:   "about:blank",
			Title:  http.StatusText(http.StatusServiceUnavailable),
			Status: http.StatusServiceUnavailable,
			Detail: "The request's quota cannot be checked right now. Try again shortly.",
		}
	}
	if d.Blocked() {
		return problem{
			Type:   "https://iana.org/assignments/http-problem-types#abnormal-usage-detected",
			Title:  "Abnormal Usage Detected",
			Status: http.StatusTooManyRequests,
			Detail: fmt.Sprintf("This client is blocked. Try again in %d s.", header.Seconds(d.RetryAfter.Microseconds())),
		}
	}
	detail := "Too many requests."
	if d.RetryAfter > 0 {
		detail = fmt.Sprintf("Too many requests. Try again in %d s.", header.Seconds(d.RetryAfter.Microseconds()))
	}
	for i := range d.Len() {
		if ch := d.At(i); ch.Violated() && ch.NeverFits() {
			detail = "The request costs more than the whole quota, so waiting will not help."
		}
	}
	return problem{
		Type:     "https://iana.org/assignments/http-problem-types#quota-exceeded",
		Title:    "Quota Exceeded",
		Status:   http.StatusTooManyRequests,
		Detail:   detail,
		Violated: core.Decision(*d).Violated(),
	}
}
