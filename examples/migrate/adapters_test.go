package main

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"
	echo5 "github.com/labstack/echo/v5"
	"github.com/stretchr/testify/assert"
	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/limittest"
	onEcho "github.com/ratelimit/ratelimit/echo"
	onEcho5 "github.com/ratelimit/ratelimit/echo/echo5"
	"github.com/ratelimit/ratelimit/examples/internal/e2e"
	onGin "github.com/ratelimit/ratelimit/gin"
	"github.com/ratelimit/ratelimit/legacy"
	onHTTP "github.com/ratelimit/ratelimit/nethttp"
)

// adapters mount both stages in front of one route, /.
var adapters = map[string]func(*core.Engine) (http.Handler, error){
	"gin": func(e *core.Engine) (http.Handler, error) {
		gin.SetMode(gin.ReleaseMode)
		r := gin.New()
		r.GET("/", onGin.Gin(e), onGin.GinAfterAuth(e, func(*gin.Context) core.Identity { return core.Identity{ID: "ann"} }))
		return r, onGin.Verify(e, r)
	},
	"echo": func(e *core.Engine) (http.Handler, error) {
		r := echo.New()
		r.GET("/", func(echo.Context) error { return nil }, onEcho.Echo(e), onEcho.EchoAfterAuth(e, func(echo.Context) core.Identity { return core.Identity{ID: "ann"} }))
		return r, onEcho.Verify(e, r)
	},
	"echo5": func(e *core.Engine) (http.Handler, error) {
		r := echo5.New()
		r.GET("/", func(*echo5.Context) error { return nil }, onEcho5.Echo(e), onEcho5.EchoAfterAuth(e, func(*echo5.Context) core.Identity { return core.Identity{ID: "ann"} }))
		return r, onEcho5.Verify(e, r)
	},
	"nethttp": func(e *core.Engine) (http.Handler, error) {
		after := onHTTP.HTTPAfterAuth(e, func(*http.Request) core.Identity { return core.Identity{ID: "ann"} })
		return onHTTP.HTTP(e)(after(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))), nil
	},
}

func onEachAdapter(t *testing.T, file string, limiter func() core.Limiter, test func(t *testing.T, get func() e2e.Response)) {
	for name, build := range adapters {
		t.Run(name, func(t *testing.T) {
			rig := limittest.New(t, e2e.File(t, "limits.yaml", file), config.WithLimiter("old", limiter()))
			url := e2e.Serve(t, rig.Engine, build)
			test(t, func() e2e.Response { return e2e.Get(t, url, "User: ann") })
		})
	}
}

type checkFunc func() *legacy.Response

func (check checkFunc) Check(*http.Request) *legacy.Response { return check() }

func always(res legacy.Response) func() core.Limiter {
	return func() core.Limiter { return legacy.Adapt(checkFunc(func() *legacy.Response { return &res })) }
}

func TestAnOldLimiterInEveryPlace(t *testing.T) {
	for _, file := range []string{
		"default: old",
		"routes: {GET /: old}",
		"default: [9/hour, old, {rate: 9/day, key: identity}]",
		"default: [9/hour, {use: old, stage: after-auth}]",
	} {
		onEachAdapter(t, file, func() core.Limiter { return legacy.Adapt(&oldLimiter{limit: 2}) }, func(t *testing.T, get func() e2e.Response) {
			for i, left := range []string{"2", "1", "0"} {
				res := get()
				assert.Equal(t, []int{200, 200, 429}[i], res.Status, file)
				assert.Equal(t, []string{"2", left}, []string{res.Header.Get("X-RateLimit-Limit"), res.Header.Get("X-RateLimit-Remaining")}, file)
				assert.Equal(t, i == 2, res.Header.Get("Retry-After") != "", file)
			}
		})
	}
}

func TestARejectedRequestNeverReachesIt(t *testing.T) {
	var old *oldLimiter
	onEachAdapter(t, "default: [old, 1/hour]", func() core.Limiter { old = &oldLimiter{limit: 9}; return legacy.Adapt(old) }, func(t *testing.T, get func() e2e.Response) {
		assert.Equal(t, []int{200, 429, 429}, e2e.Statuses(3, get))
		assert.Equal(t, 8, old.Check(&http.Request{Header: http.Header{"User": {"ann"}}}).Remaining)
	})
}

func TestItsOwnResponseAndNoInventedWait(t *testing.T) {
	own := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusPaymentRequired)
		_, _ = io.WriteString(w, "top up")
	})
	onEachAdapter(t, "default: old", always(legacy.Response{Limit: 5, ErrorResponse: own}), func(t *testing.T, get func() e2e.Response) {
		res := get()
		assert.Equal(t, 402, res.Status)
		assert.Equal(t, "top up", res.Body)
		assert.Empty(t, res.Header.Values("Retry-After"))
		assert.Equal(t, `"old";r=0`, res.Header.Get("RateLimit"))
	})
}

func TestOddAnswersCannotBreakAHeader(t *testing.T) {
	odd := always(legacy.Response{Limit: -5, Remaining: -1, RetryAfter: -time.Hour})
	onEachAdapter(t, `default: {use: old, name: "a\"b\r\nSet-Cookie: c"}`, odd, func(t *testing.T, get func() e2e.Response) {
		res := get()
		assert.Equal(t, 429, res.Status)
		assert.Equal(t, `"a\"b__Set-Cookie: c";r=0`, res.Header.Get("RateLimit"))
		assert.Equal(t, "0", res.Header.Get("X-RateLimit-Limit"))
		assert.Empty(t, res.Header.Values("Retry-After"))
	})
}

func TestLimitersThatServicesAlreadyHave(t *testing.T) {
	for _, limiter := range []func() core.Limiter{
		func() core.Limiter { return legacy.FromAllow(rate.NewLimiter(rate.Every(time.Hour), 2)) },
		func() core.Limiter {
			return legacy.FromEchoStore(middleware.NewRateLimiterMemoryStoreWithConfig(middleware.RateLimiterMemoryStoreConfig{Rate: 0.001, Burst: 2}), nil)
		},
	} {
		onEachAdapter(t, "default: old", limiter, func(t *testing.T, get func() e2e.Response) {
			assert.Equal(t, []int{200, 200, 429}, e2e.Statuses(3, get))
		})
	}
}
