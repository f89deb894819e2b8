package adapter

import (
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/core/adapter/internal/rpc"
)

// This file has what is the same for a gRPC call, whether it meets an interceptor or an HTTP middleware.

const (
	// PushbackName is the trailer that tells a gRPC client when to retry.
	PushbackName = "Grpc-Retry-Pushback-Ms"
	// DoNotRetry is its value for never.
	DoNotRetry = "-1"

	// A client with a retry policy sleeps through any pushback, even one of weeks.
	maxPushback = time.Minute
)

// StatusOfCode returns the HTTP status that a gRPC code counts as.
func StatusOfCode(code uint32) int { return rpc.Code(code).Status() }

// Pushback returns the value of that trailer, or "" to leave the wait to the client's own
// policy. deadline is the call's, or the zero time.
func (r Rejection) Pushback(deadline time.Time) string {
	// A client that slept until its deadline would report that, in place of the rejection.
	pastDeadline := !deadline.IsZero() && r.RetryAfter >= time.Until(deadline)
	switch {
	case r.NeverFits || r.RetryAfter > maxPushback || pastDeadline:
		return DoNotRetry
	case r.RetryAfter <= 0:
		return ""
	default:
		roundedUp := r.RetryAfter + time.Millisecond - 1
		return strconv.FormatInt(roundedUp.Milliseconds(), 10)
	}
}
