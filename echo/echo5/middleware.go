// Package ratelimit limits requests to an Echo v5 server.
//
//	e.Use(ratelimit.Echo(core.MustRate("100/minute")))
package ratelimit

import (
	"net/http"
	"net/url"

	"github.com/labstack/echo/v5"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/adapter/httpadapter"
)

// Echo charges the policies that need no identity. Mount it with Use, before
// authentication.
func Echo(engine *core.Engine, opts ...Option) echo.MiddlewareFunc {
	return middleware(adapter.BeforeAuth(engine), nil, opts)
}

// EchoAfterAuth charges the policies that need an identity. Mount it after
// authentication. Without Echo in front of it, it does both stages.
func EchoAfterAuth(engine *core.Engine, identify func(*echo.Context) core.Identity, opts ...Option) echo.MiddlewareFunc {
	return middleware(adapter.AfterAuth(engine, identify != nil), identify, opts)
}

// Limit charges more limits, given as rates or policy names, beside a handler.
// It panics on a bad one.
func Limit(engine *core.Engine, limits ...string) echo.MiddlewareFunc {
	return middleware(adapter.Limit(engine, limits...), nil, nil)
}

// Verify checks the engine's rules against the server's routes. Call it after
// adding them all.
func Verify(engine *core.Engine, e *echo.Echo) error {
	var routes []string
	for _, route := range e.Router().Routes() {
		if route.Method == echo.RouteAny {
			routes = append(routes, route.Path)
		} else if route.Method != echo.RouteNotFound {
			routes = append(routes, route.Method+" "+route.Path)
		}
	}
	return adapter.Verify(engine, routes)
}

func middleware(stage *adapter.Stage, identify func(*echo.Context) core.Identity, opts []Option) echo.MiddlewareFunc {
	o := collect(opts)
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			if o.body != nil {
				c.Set(bodyKey, o.body)
			}
			var pass httpadapter.Pass
			defer pass.Leave()
			err := pass.Begin(stage, c.Response(), c.Request(), c, &adapter.Route{
				Pattern:  func() string { return pattern(c) },
				TakesAny: func() bool { return c.RouteInfo().Method == echo.RouteAny },
				Param:    func(name string) string { return param(c, name) },
				Identity: func() core.Identity {
					c.SetRequest(pass.Current())
					return identify(c)
				},
			})
			c.SetRequest(pass.Request)
			switch {
			case err != nil:
				return echo.ErrInternalServerError.Wrap(err)
			case pass.Rejected():
				return Reject(c, pass.Decision())
			case pass.Ending != nil:
				return runToEnd(c, next, pass.Ending)
			default:
				return next(c)
			}
		}
	}
}

// pattern is empty where only the path matched, as Echo then runs no route.
func pattern(c *echo.Context) string {
	if c.Get(echo.ContextKeyHeaderAllow) != nil {
		return ""
	}
	return c.Path()
}

// param decodes a value, since Echo routes on the raw path when there is one.
func param(c *echo.Context, name string) string {
	value := c.Param(name)
	if decoded, err := url.PathUnescape(value); err == nil && c.Request().URL.RawPath != "" {
		return decoded
	}
	return value
}

func runToEnd(c *echo.Context, next echo.HandlerFunc, ending *adapter.Ending) error {
	status := http.StatusInternalServerError // unless the handler returns
	defer func() { ending.End(status) }()
	res, _ := echo.UnwrapResponse(c.Response()) // nil behind a writer without Unwrap
	if c.Response() == http.ResponseWriter(res) {
		res.ResponseWriter = httpadapter.Watch(ending, res.ResponseWriter)
	} else { // the writer in between may hold the status back, as Gzip's does
		c.SetResponse(httpadapter.Watch(ending, c.Response()))
	}
	if ending.NeedsStatus() { // WrapMiddleware gives the handler another Response
		ending.TrustOKOnlyIf(func() bool {
			last, _ := echo.UnwrapResponse(c.Response())
			return last == nil || last == res || last.Committed
		})
	}

	err := next(c)
	switch last, _ := echo.UnwrapResponse(c.Response()); {
	case err != nil && last != nil && !last.Committed:
		// Only the error handler knows which status the error becomes. It is no 200, even if
		// a middleware under WrapMiddleware has sent one, and has left another Response.
		status = adapter.StatusUnknown
		last.Before(func() { ending.End(last.Status) })
	case ending.HasSent():
		status = ending.Status()
	case res != nil && res.Committed:
		status = res.Status
	case err != nil:
		status = adapter.StatusUnknown
	default:
		status = http.StatusOK
	}
	return err
}
