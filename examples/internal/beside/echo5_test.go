package beside

import (
	"log/slog"
	"net/http"
	"testing"
	"time"

	"github.com/labstack/echo/v5"
	"github.com/labstack/echo/v5/middleware"

	"github.com/ratelimit/ratelimit/core"
	ratelimit "github.com/ratelimit/ratelimit/echo/echo5"
)

// opaqueWriter has no Unwrap.
type opaqueWriter struct{ http.ResponseWriter }

func buildEcho5(a *app, other echo.MiddlewareFunc, at place) http.Handler {
	e := echo.New()
	e.Logger = slog.New(slog.DiscardHandler)
	e.Use(chain(ratelimit.Echo(a.engine), ratelimit.EchoAfterAuth(a.engine, func(*echo.Context) core.Identity { return ann }), other, at)...)
	for _, path := range []string{"/login", "/slot", "/api"} {
		e.POST(path, func(c *echo.Context) error {
			switch status, way := a.serve(c.Request()); {
			case way == bare:
				return c.NoContent(status)
			case way == asError && status != http.StatusOK:
				return echo.NewHTTPError(status, "some text")
			default:
				return c.JSON(status, "some text")
			}
		})
	}
	return e
}

func TestEcho5(t *testing.T) {
	all := map[string]func() echo.MiddlewareFunc{
		"BasicAuth":           always(middleware.BasicAuth(func(*echo.Context, string, string) (bool, error) { return true, nil })),
		"BodyDump":            always(middleware.BodyDump(func(*echo.Context, []byte, []byte, error) {})),
		"BodyLimit":           always(middleware.BodyLimit(1 << 10)),
		"CORS":                always(middleware.CORS("https://app.example.com")),
		"CSRF":                middleware.CSRF,
		"ContextTimeout":      always(middleware.ContextTimeout(time.Minute)),
		"Decompress":          middleware.Decompress,
		"Gzip":                middleware.Gzip,
		"Gzip of long bodies": always(middleware.GzipWithConfig(middleware.GzipConfig{MinLength: 1 << 10})),
		"KeyAuth": always(middleware.KeyAuthWithConfig(middleware.KeyAuthConfig{
			KeyLookup: "header:X-Api-Key", Validator: func(*echo.Context, string, middleware.ExtractorSource) (bool, error) { return true, nil },
		})),
		"MethodOverride":      middleware.MethodOverride,
		"Recover":             middleware.Recover,
		"RemoveTrailingSlash": middleware.RemoveTrailingSlash,
		"RequestID":           middleware.RequestID,
		"RequestLogger":       middleware.RequestLogger,
		"Rewrite":             always(middleware.Rewrite(map[string]string{"/old": "/api"})),
		"Secure":              middleware.Secure,
		"a writer without Unwrap": always[echo.MiddlewareFunc](func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c *echo.Context) error {
				c.SetResponse(opaqueWriter{c.Response()})
				return next(c)
			}
		}),
	}
	for name, wrapping := range wrappingWriters {
		all[name] = always(echo.WrapMiddleware(wrapping()))
	}
	testBeside(t, all, buildEcho5)
}
