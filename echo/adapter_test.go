package ratelimit_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/limittest"
	ratelimit "github.com/ratelimit/ratelimit/echo"
)

func build(app limittest.App) (http.Handler, error) {
	e := echo.New()
	var opts []ratelimit.Option
	if app.Body != "" {
		opts = append(opts, ratelimit.WithBody(func(c echo.Context, d core.Decision) error { return c.String(d.Status(), app.Body) }))
	}
	first := ratelimit.Echo(app.Engine, opts...)
	for range app.Mounts {
		e.Use(first)
	}
	for _, route := range app.Routes {
		var chain []echo.MiddlewareFunc
		if route.Auth {
			chain = append(chain, authenticate(app), ratelimit.EchoAfterAuth(app.Engine, func(c echo.Context) core.Identity { return app.Identify(c.Request()) }))
		}
		for _, limit := range route.Limits {
			chain = append(chain, ratelimit.Limit(app.Engine, limit))
		}
		handler := func(c echo.Context) (err error) {
			route.Handle(limittest.Exchange{
				Writer:   c.Response(),
				Request:  c.Request(),
				ClientIP: func() netip.Addr { return ratelimit.ClientIP(app.Engine, c) },
				Overage:  func() []core.Quota { return ratelimit.Overage(c) },
				Settle:   func(cost int64) error { return ratelimit.Settle(c, cost) },
				Reject:   func(d core.Decision) { err = ratelimit.Reject(c, d) },
			})
			return err
		}
		if path := strings.NewReplacer("{", ":", "}", "").Replace(route.Path); route.Method == "" {
			e.Any(path, handler, chain...)
		} else {
			e.Match(route.Methods(), path, handler, chain...)
		}
	}
	return e, ratelimit.Verify(app.Engine, e)
}

func authenticate(app limittest.App) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			r, status := app.Authenticate(c.Request())
			if r == nil {
				return echo.NewHTTPError(status, "")
			}
			c.SetRequest(r)
			return next(c)
		}
	}
}

func TestSuite(t *testing.T) { limittest.TestAdapter(t, build) }

func get(h http.Handler, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, http.NoBody))
	return w
}

func TestReturnedErrorCountsAsTheStatusItBecomes(t *testing.T) {
	wrongPassword := errors.New("wrong password")
	e := echo.New()
	e.HTTPErrorHandler = func(err error, c echo.Context) { // careless: it writes even after a body
		if errors.Is(err, wrongPassword) {
			_ = c.String(http.StatusUnauthorized, "wrong")
		} else {
			_ = c.String(http.StatusBadGateway, "other")
		}
	}
	e.Use(ratelimit.Echo(limittest.FromConfig(t, core.Config{Default: core.List{{Rate: "1/minute", CountStatus: []string{"401"}}}}).Engine))
	e.GET("/broken", func(echo.Context) error { return errors.New("other") })
	e.GET("/login", func(echo.Context) error { return wrongPassword })

	assert.Equal(t, http.StatusBadGateway, get(e, "/broken").Code)
	assert.Equal(t, http.StatusUnauthorized, get(e, "/login").Code)
	w := get(e, "/login")
	assert.Equal(t, http.StatusTooManyRequests, w.Code)
	assert.NotContains(t, w.Body.String(), "other")
}

func TestBodyMayBeLeftToTheErrorHandler(t *testing.T) {
	e := echo.New()
	e.Use(ratelimit.Echo(core.MustRate("1/hour"), ratelimit.WithBody(func(_ echo.Context, d core.Decision) error {
		return echo.NewHTTPError(d.Status(), "later")
	})))
	get(e, "/")
	w := get(e, "/")
	assert.Equal(t, http.StatusTooManyRequests, w.Code)
	assert.JSONEq(t, `{"message": "later"}`, w.Body.String())
	assert.NotEmpty(t, w.Header().Get("Retry-After"))
}

func TestRulesHoldInPreAndOnAGroups404(t *testing.T) {
	for _, mounted := range []struct{ inPre, onGroup bool }{{true, false}, {false, true}, {true, true}} {
		for path, admitted := range map[string]int{"/g/known": http.StatusOK, "/g/unknown": http.StatusNotFound} {
			engine := limittest.FromConfig(t, core.Config{Routes: map[string]core.List{"/g/{id}": core.Use("2/minute")}}).Engine
			e := echo.New()
			group := e.Group("/g")
			if mounted.inPre {
				e.Pre(ratelimit.Echo(engine))
			}
			if mounted.onGroup {
				group.Use(ratelimit.Echo(engine))
			}
			group.GET("/known", func(echo.Context) error { return nil })
			for _, want := range []int{admitted, admitted, http.StatusTooManyRequests} {
				assert.Equal(t, want, get(e, path).Code, "%s, %+v", path, mounted)
			}
		}
	}
}

func TestInPreARulesPathsShareOneQuota(t *testing.T) {
	engine := limittest.FromConfig(t, core.Config{Routes: map[string]core.List{"/g/{id}": core.Use("2/minute")}}).Engine
	e := echo.New()
	e.Pre(ratelimit.Echo(engine))
	e.Group("/g", ratelimit.Echo(engine)).GET("/known", func(echo.Context) error { return nil })
	assert.Equal(t, http.StatusOK, get(e, "/g/known").Code)
	assert.Equal(t, http.StatusNotFound, get(e, "/g/unknown").Code)
	assert.Equal(t, http.StatusTooManyRequests, get(e, "/g/known").Code)
}

func TestAStatusWrittenPastEchoCounts(t *testing.T) {
	e := echo.New()
	e.Use(ratelimit.Echo(limittest.FromConfig(t, core.Config{Default: core.List{{Rate: "1/minute", CountStatus: []string{"401"}}}}).Engine))
	e.GET("/login", func(c echo.Context) error {
		c.Response().Writer.WriteHeader(http.StatusUnauthorized)
		return nil
	})
	assert.Equal(t, []int{401, 429}, []int{get(e, "/login").Code, get(e, "/login").Code})
}

type userKey struct{}

// wrappedAuth is a net/http middleware. It hands on a copy of the request and a writer of its own.
var wrappedAuth = echo.WrapMiddleware(func(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, "ann")))
	})
})

func TestAWrappedMiddlewareBetweenTheStagesChargesEachOnce(t *testing.T) {
	engine := limittest.FromConfig(t, core.Config{
		Policies: map[string]core.Policy{"ip": {Rate: "3/hour"}, "user": {Rate: "9/hour", Key: []string{"identity"}}},
		Default:  core.Use("ip", "user"),
	}).Engine
	identify := func(c echo.Context) core.Identity {
		id, _ := c.Request().Context().Value(userKey{}).(string)
		return core.Identity{ID: id}
	}
	e := echo.New()
	e.Use(ratelimit.Echo(engine), wrappedAuth, ratelimit.EchoAfterAuth(engine, identify))
	e.GET("/", func(echo.Context) error { return nil })
	assert.Equal(t, `"ip";r=2;t=3600, "user";r=8;t=3600`, get(e, "/").Header().Get("RateLimit"))
}

func TestMountedTwiceAroundOtherMiddlewareChargesOnce(t *testing.T) {
	first := ratelimit.Echo(limittest.FromConfig(t, core.Config{Default: core.Use("3/hour")}).Engine)
	e := echo.New()
	e.Use(first, wrappedAuth, ownContext)
	e.Group("/g", first).GET("/", func(echo.Context) error { return nil })
	assert.Equal(t, `"3/hour";r=2;t=3600`, get(e, "/g/").Header().Get("RateLimit"))
}

// ownContext gives handlers a Context of the application's own, as Echo's guide shows.
func ownContext(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error { return next(struct{ echo.Context }{c}) }
}

// The sub-request overlaps with the end of the first, whose Context then goes back to Echo's pool.
func TestABackgroundSubRequestIsChargedWithoutARace(t *testing.T) {
	e := echo.New()
	e.Use(ratelimit.Echo(core.MustRate("1000/hour")))
	var background sync.WaitGroup
	e.GET("/", func(c echo.Context) error {
		if c.Request().Header.Get("Refresh") != "" {
			return nil
		}
		refresh := httptest.NewRequestWithContext(context.WithoutCancel(c.Request().Context()), http.MethodGet, "/", http.NoBody)
		refresh.Header.Set("Refresh", "yes")
		background.Go(func() { e.ServeHTTP(httptest.NewRecorder(), refresh) })
		time.Sleep(100 * time.Microsecond)
		return nil
	})
	for range 200 {
		get(e, "/")
	}
	background.Wait()
	assert.Contains(t, get(e, "/").Header().Get("RateLimit"), ";r=599;")
	background.Wait()
}
