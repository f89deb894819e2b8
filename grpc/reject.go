package ratelimit

import (
	"context"
	"net/http"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
)

// inStreamKey marks the context that a stream interceptor hands on.
type inStreamKey struct{}

// Reject returns the error for a decision that does not allow, and sets the call's trailer.
// In a stream it tells the client not to retry, which would send all its messages again.
func Reject(ctx context.Context, d core.Decision) error {
	return reject(ctx, d, ctx.Value(inStreamKey{}) == nil)
}

func reject(ctx context.Context, d core.Decision, mayRetry bool) error {
	t := trailerIn(ctx)
	if t == nil {
		t = newTrailer(ctx)
		defer t.send()
	}
	var r adapter.Rejection
	t.change(func(fields http.Header) {
		r = adapter.Reject(ctx, d, fields)
		if value := pushback(ctx, r, mayRetry); value != "" {
			fields.Set(adapter.PushbackName, value)
		}
	})

	code := codes.ResourceExhausted
	if d.Outcome == core.Unavailable {
		code = codes.Unavailable
	}
	s, _ := status.New(code, r.Detail).WithDetails(detailsOf(r)...) // only for OK would it fail
	return s.Err()
}

// pushback returns "" to leave the wait to the client's own policy.
func pushback(ctx context.Context, r adapter.Rejection, mayRetry bool) string {
	if !mayRetry {
		return adapter.DoNotRetry
	}
	deadline, _ := ctx.Deadline()
	return r.Pushback(deadline)
}

func detailsOf(r adapter.Rejection) (details []protoadapt.MessageV1) {
	if r.RetryAfter > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(r.RetryAfter)})
	}
	failure := &errdetails.QuotaFailure{}
	for _, policy := range r.Violated {
		failure.Violations = append(failure.Violations, &errdetails.QuotaFailure_Violation{Subject: policy, Description: r.Detail})
	}
	if len(failure.Violations) > 0 {
		details = append(details, failure)
	}
	return details
}
