package core

import (
	"encoding/json"
	"fmt"
	"net/http"
)

// problem is the body of a rejection, as in RFC 9457.
type problem struct {
	Type     string   `json:"type"`
	Title    string   `json:"title"`
	Status   int      `json:"status"`
	Detail   string   `json:"detail"`
	Violated []string `json:"violated-policies,omitzero"`
}

// Violated returns the header names of the policies that rejected the request,
// except hidden ones.
func (d Decision) Violated() []string {
	names := []string{}
	for i := range d.len() {
		if ch := d.at(i); ch.violated() && !ch.hidden() {
			names = append(names, ch.tier.policy.label)
		}
	}
	return names
}

// Respond sends a decision that does not allow: the headers, and then one body.
// That is an own limiter's response if it gave one, or else whatever body writes,
// or with a nil body the standard problem. Applications call their adapter's Reject.
func (d Decision) Respond(w http.ResponseWriter, r *http.Request, body func(Decision)) {
	d.joinStages(r)
	d.setRejectionHeaders(w.Header())
	switch {
	case d.response != nil:
		d.response.ServeHTTP(w, r)
	case body != nil:
		body(d)
	default:
		w.Header().Set("Content-Type", "application/problem+json")
		w.WriteHeader(d.Status())
		_ = json.NewEncoder(w).Encode(d.problem()) // a client that has left cannot be told
	}
}

// joinStages puts what the middlewares charged in front of a decision of Take,
// so that the wait covers them too.
func (d *Decision) joinStages(r *http.Request) {
	if d.taken == nil {
		return
	}
	v := d.taken.visitOf(r.Context())
	if v == nil {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	joined := Decision{headers: d.headers}
	for i := range v.flow.decision.len() {
		if ch := v.flow.decision.at(i); !d.covers(ch.tier.policy) {
			*joined.push() = *ch
		}
	}
	joined.stage = joined.len()
	for i := range d.len() {
		*joined.push() = *d.at(i)
	}
	joined.conclude()
	*d = joined
}

func (d *Decision) problem() problem {
	if d.Outcome == Unavailable {
		return problem{
			Type:   "about:blank",
			Title:  http.StatusText(http.StatusServiceUnavailable),
			Status: http.StatusServiceUnavailable,
			Detail: "The request's quota cannot be checked right now. Try again shortly.",
		}
	}
	detail := "Too many requests."
	if d.RetryAfter > 0 {
		detail = fmt.Sprintf("Too many requests. Try again in %d s.", seconds(d.RetryAfter.Microseconds()))
	}
	for i := range d.len() {
		if ch := d.at(i); ch.violated() && ch.state == neverFits {
			detail = "The request costs more than the whole quota, so waiting will not help."
		}
	}
	return problem{
		Type:     "https://iana.org/assignments/http-problem-types#quota-exceeded",
		Title:    "Quota Exceeded",
		Status:   http.StatusTooManyRequests,
		Detail:   detail,
		Violated: d.Violated(),
	}
}
