package ratelimit

import (
	"context"
	"net/http"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/outgoing"
)

// Transport paces outgoing requests: each waits for the policies as in
// Engine.Wait, with the target's host as the identity. It holds a concurrency
// slot until the response's body is closed. A nil base is http.DefaultTransport.
//
// After a 429 or 503 with a Retry-After, calls of that identity wait so long, an hour at most,
// on all servers that share the store. The response itself is returned as it is.
func Transport(engine *core.Engine, base http.RoundTripper, policies ...string) http.RoundTripper {
	return outgoing.Transport(engine, base, policies...)
}

// WithSubject returns a context for an outgoing call that Transport counts as this subject, with
// its identity or cost. An empty ID still stands for the host.
func WithSubject(ctx context.Context, s core.Subject) context.Context {
	return outgoing.WithSubject(ctx, s)
}

// RejectedError is Transport's error for a request that it did not send. It has the Host
// and the Decision.
type RejectedError = outgoing.RejectedError
