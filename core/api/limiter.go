package api

import (
	"net/http"
	"time"
)

// Limiter is an application's own limiter. Put it in Config.Limiters and name it
// in any list. It is asked after the stage's stored policies have admitted the
// request; if it rejects, they are refunded.
type Limiter interface {
	// Decide answers for one request. An error is a bug: the request gets a 500.
	Decide(r Request) (Verdict, error)
}

// LimiterFunc is a function as a Limiter.
type LimiterFunc func(Request) (Verdict, error)

// Decide calls the function.
func (fn LimiterFunc) Decide(r Request) (Verdict, error) { return fn(r) }

// Verdict is an own limiter's answer. The zero value admits and shows nothing.
type Verdict struct {
	// Rejected turns the request away with a 429.
	Rejected bool
	// Limit and Remaining go into the headers if Limit is above zero.
	Limit, Remaining int64
	// RetryAfter is the wait after a rejection, if the limiter knows it.
	RetryAfter time.Duration
	// XRateLimit sends X-RateLimit-Limit and -Remaining in every mode but none,
	// for clients that already read them.
	XRateLimit bool
	// Response, if set, writes the status and body of a rejection.
	Response http.Handler
	// Done, if set, is called once when the request ends.
	Done func()
}
