package ratelimit

import (
	"net/http"
	"net/netip"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/adapter/httpadapter"
)

// Option configures a middleware.
type Option func(*options)

type options struct {
	body    bodyFunc
	pattern func(*http.Request) string
}

type (
	bodyFunc = func(http.ResponseWriter, *http.Request, core.Decision)
	bodyKey  struct{}
)

func collect(opts []Option) (o options) {
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// WithBody replaces the body of a 429 or 503, for this middleware and for all
// that come after it in a request. The headers are set, and d.Status is the status.
func WithBody(body func(w http.ResponseWriter, r *http.Request, d core.Decision)) Option {
	return func(o *options) { o.body = body }
}

// WithPattern supplies the path pattern that another router will choose for a
// request, such as "/users/{id}", or "" for none. It must come from a fixed set.
func WithPattern(pattern func(*http.Request) string) Option {
	return func(o *options) { o.pattern = pattern }
}

// Reject sends the standard response to a decision that does not allow.
func Reject(w http.ResponseWriter, r *http.Request, d core.Decision) {
	out := &rejection{ResponseWriter: w, status: d.Status()}
	var write func(core.Decision)
	if body, ok := r.Context().Value(bodyKey{}).(bodyFunc); ok {
		write = func(d core.Decision) { body(out, r, d) }
	}
	httpadapter.Respond(out, r, d, write)
	out.WriteHeader(out.status)
}

// Settle reports the request's real cost to its policies with settle, or to
// those named. It works after the client has left.
func Settle(r *http.Request, cost int64, policies ...string) error {
	return adapter.Settle(r.Context(), cost, policies...)
}

// Overage returns the soft quotas that the request is above.
func Overage(r *http.Request) []core.Quota { return adapter.Overage(r.Context()) }

// ClientIP returns the address that the engine counts the request under.
func ClientIP(engine *core.Engine, r *http.Request) netip.Addr {
	return httpadapter.ClientIP(engine, r)
}
