// Package ratelimit limits requests to an Echo v4 server.
//
//	e.Use(ratelimit.Echo(core.MustRate("100/minute")))
package ratelimit

import (
	"net/http"
	"net/url"
	"reflect"

	"github.com/labstack/echo/v4"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/adapter/httpadapter"
)

// Echo charges the policies that need no identity. Mount it with Use, before
// authentication. If it has to be in Pre, put it last there: it hands on a copy of the
// request, and Echo does not route by what later middleware does to that.
func Echo(engine *core.Engine, opts ...Option) echo.MiddlewareFunc {
	return middleware(adapter.BeforeAuth(engine), nil, opts)
}

// EchoAfterAuth charges the policies that need an identity. Mount it after
// authentication. Without Echo in front of it, it does both stages.
func EchoAfterAuth(engine *core.Engine, identify func(echo.Context) core.Identity, opts ...Option) echo.MiddlewareFunc {
	return middleware(adapter.AfterAuth(engine, identify != nil), identify, opts)
}

// Limit charges more limits, given as rates or policy names, beside a handler.
// It panics on a bad one.
func Limit(engine *core.Engine, limits ...string) echo.MiddlewareFunc {
	return middleware(adapter.Limit(engine, limits...), nil, nil)
}

// Verify checks the engine's rules against the server's routes. Call it after
// adding them all.
func Verify(engine *core.Engine, e *echo.Echo) error { return adapter.Verify(engine, routesOf(e)) }

func routesOf(e *echo.Echo) (routes []string) {
	all := e.Routes()
	for _, host := range e.Routers() {
		all = append(all, host.Routes()...)
	}
	for _, route := range all {
		if route.Method != echo.RouteNotFound {
			routes = append(routes, route.Method+" "+route.Path)
		}
	}
	return routes
}

func middleware(stage *adapter.Stage, identify func(echo.Context) core.Identity, opts []Option) echo.MiddlewareFunc {
	o := collect(opts)
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			if o.body != nil {
				c.Set(bodyKey, o.body)
			}
			var pass httpadapter.Pass
			defer pass.Leave()
			err := pass.Begin(stage, c.Response(), c.Request(), c, &adapter.Route{
				Pattern: func() string { return pattern(c) },
				TakesAny: func() bool {
					return stage.TakesAny(reflect.ValueOf(c.Echo()), c.Path(), func() []string { return routesOf(c.Echo()) })
				},
				Param:        func(name string) string { return param(c, name) },
				SameExchange: func(earlier adapter.Exchange) bool { return sameExchange(earlier, c) },
				Identity: func() core.Identity {
					c.SetRequest(pass.Current())
					return identify(c)
				},
			})
			c.SetRequest(pass.Request)
			switch {
			case err != nil:
				return echo.NewHTTPError(http.StatusInternalServerError).SetInternal(err)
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

const probeKey = "ratelimit.probe"

// sameExchange is for a middleware that a group mounts again. It cannot compare the two
// contexts, as middleware may have wrapped one. But all of one request's share its store.
func sameExchange(earlier adapter.Exchange, c echo.Context) bool {
	other, ok := earlier.(echo.Context)
	probe := new(byte)
	c.Set(probeKey, probe)
	return ok && other.Get(probeKey) == probe
}

// pattern is empty where only the path matched, as Echo then runs no route.
func pattern(c echo.Context) string {
	if c.Get(echo.ContextKeyHeaderAllow) != nil {
		return ""
	}
	return c.Path()
}

// param decodes a value, since Echo routes on the raw path when there is one.
func param(c echo.Context, name string) string {
	value := c.Param(name)
	if decoded, err := url.PathUnescape(value); err == nil && c.Request().URL.RawPath != "" {
		return decoded
	}
	return value
}

func runToEnd(c echo.Context, next echo.HandlerFunc, ending *adapter.Ending) error {
	status := http.StatusInternalServerError // unless the handler returns
	defer func() { ending.End(status) }()
	res := c.Response()
	res.Writer = httpadapter.Watch(ending, res.Writer)
	if ending.NeedsStatus() { // WrapMiddleware gives the handler another Response
		ending.TrustOKOnlyIf(func() bool { return c.Response() == res || c.Response().Committed })
	}
	err := next(c)
	switch last := c.Response(); {
	case err != nil && !last.Committed:
		// Only the error handler knows which status the error becomes. It is no 200, even if
		// a middleware under WrapMiddleware has sent one, and has left another Response.
		status = adapter.StatusUnknown
		last.Before(func() { ending.End(last.Status) })
	case res.Committed:
		status = res.Status
	default:
		status = ending.Status() // the handler may have written past Echo
	}
	return err
}
