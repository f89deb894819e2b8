package beside

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"github.com/ratelimit/ratelimit/core"
	ratelimit "github.com/ratelimit/ratelimit/echo"
)

type ownContext struct{ echo.Context }

func buildEcho4(a *app, other echo.MiddlewareFunc, at place) http.Handler {
	e := echo.New()
	e.Logger.SetOutput(io.Discard)
	e.Use(chain(ratelimit.Echo(a.engine), ratelimit.EchoAfterAuth(a.engine, func(echo.Context) core.Identity { return ann }), other, at)...)
	for _, path := range []string{"/login", "/slot", "/api"} {
		e.POST(path, func(c echo.Context) error {
			switch status, way := a.serve(c.Request()); {
			case way == bare:
				return c.NoContent(status)
			case way == asError && status != http.StatusOK:
				return echo.NewHTTPError(status)
			default:
				return c.JSON(status, "some text")
			}
		})
	}
	return e
}

func TestEcho4(t *testing.T) {
	all := map[string]func() echo.MiddlewareFunc{
		"BasicAuth":           always(middleware.BasicAuth(func(string, string, echo.Context) (bool, error) { return true, nil })),
		"BodyDump":            always(middleware.BodyDump(func(echo.Context, []byte, []byte) {})),
		"BodyLimit":           always(middleware.BodyLimit("1K")),
		"CORS":                middleware.CORS,
		"CSRF":                middleware.CSRF,
		"ContextTimeout":      always(middleware.ContextTimeout(time.Minute)),
		"Decompress":          middleware.Decompress,
		"Gzip":                middleware.Gzip,
		"Gzip of long bodies": always(middleware.GzipWithConfig(middleware.GzipConfig{MinLength: 1 << 10})),
		"KeyAuth": always(middleware.KeyAuthWithConfig(middleware.KeyAuthConfig{
			KeyLookup: "header:X-Api-Key", Validator: func(string, echo.Context) (bool, error) { return true, nil },
		})),
		"MethodOverride":      middleware.MethodOverride,
		"Recover":             middleware.Recover,
		"RemoveTrailingSlash": middleware.RemoveTrailingSlash,
		"RequestID":           middleware.RequestID,
		"RequestLogger": always(middleware.RequestLoggerWithConfig(middleware.RequestLoggerConfig{
			HandleError: true, LogValuesFunc: func(echo.Context, middleware.RequestLoggerValues) error { return nil },
		})),
		"Rewrite": always(middleware.Rewrite(map[string]string{"/old": "/api"})),
		"Secure":  middleware.Secure,
		"Timeout": always(middleware.TimeoutWithConfig(middleware.TimeoutConfig{Timeout: time.Minute})), //nolint:staticcheck // applications have it
		"an own Context": always[echo.MiddlewareFunc](func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c echo.Context) error { return next(&ownContext{c}) }
		}),
	}
	for name, wrapping := range wrappingWriters {
		all[name] = always(echo.WrapMiddleware(wrapping()))
	}
	testBeside(t, all, buildEcho4)
}
