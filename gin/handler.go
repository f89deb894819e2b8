package ratelimit

import (
	"net/netip"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/adapter/httpadapter"
)

// Option configures a middleware.
type Option func(*options)

type options struct {
	body func(*gin.Context, core.Decision)
}

const bodyKey = "ratelimit.body"

func collect(opts []Option) (o options) {
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// WithBody replaces the body of a 429 or 503, for this middleware and for all
// that come after it in a request. The headers are set, and d.Status is the status.
func WithBody(body func(c *gin.Context, d core.Decision)) Option {
	return func(o *options) { o.body = body }
}

// Reject aborts the request with the standard response to a decision that does
// not allow.
func Reject(c *gin.Context, d core.Decision) {
	c.Abort()
	c.Status(d.Status())
	var write func(core.Decision)
	stored, _ := c.Get(bodyKey)
	if body, ok := stored.(func(*gin.Context, core.Decision)); ok {
		write = func(d core.Decision) { body(c, d) }
	}
	httpadapter.Respond(c.Writer, c.Request, d, write)
}

// Settle reports the request's real cost to its policies with settle, or to
// those named. It works after the client has left.
func Settle(c *gin.Context, cost int64, policies ...string) error {
	return adapter.Settle(c.Request.Context(), cost, policies...)
}

// Overage returns the soft quotas that the request is above.
func Overage(c *gin.Context) []core.Quota { return adapter.Overage(c.Request.Context()) }

// ClientIP returns the address that the engine counts the request under. Unlike
// c.ClientIP, it believes only trusted proxies.
func ClientIP(engine *core.Engine, c *gin.Context) netip.Addr {
	return httpadapter.ClientIP(engine, c.Request)
}
