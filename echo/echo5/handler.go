package ratelimit

import (
	"net/netip"

	"github.com/labstack/echo/v5"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/adapter/httpadapter"
)

// Option configures a middleware.
type Option func(*options)

type options struct {
	body func(*echo.Context, core.Decision) error
}

const bodyKey = "ratelimit.body"

func collect(opts []Option) (o options) {
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// WithBody replaces the body of a 429 or 503, for this middleware and for all
// that come after it in a request. The headers are set, and d.Status is the
// status. It may write a response, or return an error for the error handler.
func WithBody(body func(c *echo.Context, d core.Decision) error) Option {
	return func(o *options) { o.body = body }
}

// Reject sends the standard response to a decision that does not allow. Return
// its result from the handler.
func Reject(c *echo.Context, d core.Decision) (err error) {
	res, direct := c.Response().(*echo.Response)
	if !direct { // middleware's writer may hold a status back, or hide Echo's Response
		defer c.SetResponse(c.Response())
		res = echo.NewResponse(c.Response(), c.Logger())
		c.SetResponse(res)
	}
	res.Status = d.Status()
	var write func(core.Decision)
	if body, ok := c.Get(bodyKey).(func(*echo.Context, core.Decision) error); ok {
		write = func(d core.Decision) { err = body(c, d) }
	}
	httpadapter.Respond(c.Response(), c.Request(), d, write)
	switch {
	case res.Committed:
		return nil // an error now would make some error handlers add a second body
	case err != nil:
		return err
	default:
		return c.NoContent(d.Status())
	}
}

// Settle reports the request's real cost to its policies with settle, or to
// those named. It works after the client has left.
func Settle(c *echo.Context, cost int64, policies ...string) error {
	return adapter.Settle(c.Request().Context(), cost, policies...)
}

// Overage returns the soft quotas that the request is above.
func Overage(c *echo.Context) []core.Quota { return adapter.Overage(c.Request().Context()) }

// ClientIP returns the address that the engine counts the request under. Unlike
// c.RealIP, it believes only trusted proxies.
func ClientIP(engine *core.Engine, c *echo.Context) netip.Addr {
	return httpadapter.ClientIP(engine, c.Request())
}
