package main

import (
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/httprate"
	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"
	"github.com/sethvargo/go-limiter/httplimit"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	ululegin "github.com/ulule/limiter/v3/drivers/middleware/gin"
	ululehttp "github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	"github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/ratelimit/ratelimit/core/prommetrics"

	"github.com/ratelimit/ratelimit/core"
	onecho "github.com/ratelimit/ratelimit/echo"
	ongin "github.com/ratelimit/ratelimit/gin"
	onhttp "github.com/ratelimit/ratelimit/nethttp"
)

var nothing = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

// response keeps only the status, and reuses its header map.
type response struct {
	header http.Header
	status int
}

func (w *response) Header() http.Header         { return w.header }
func (w *response) Write(b []byte) (int, error) { return len(b), nil }
func (w *response) WriteHeader(status int)      { w.status = status }

// serving measures a whole request, the framework's part included. It is for one caller.
func serving(name string, build func() http.Handler) contender {
	return answering(http.StatusOK, name, build)
}

func answering(status int, name string, build func() http.Handler) contender {
	return contender{name, func() decider {
		handler := build()
		w := &response{header: http.Header{}}
		r := httptest.NewRequest(http.MethodGet, "/ping", http.NoBody)
		return func(client string) bool {
			clear(w.header)
			w.status = http.StatusOK
			r.RemoteAddr = client
			handler.ServeHTTP(w, r)
			return w.status == status
		}
	}}
}

func behindHTTPRate() http.Handler {
	return httprate.LimitByIP(limit, time.Hour)(nothing) //nolint:staticcheck // its successor needs one more middleware
}

func onGin(limiters ...gin.HandlerFunc) http.Handler {
	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.Use(limiters...)
	r.GET("/ping", func(*gin.Context) {})
	return r
}

func onEcho(limiter echo.MiddlewareFunc) http.Handler {
	e := echo.New()
	e.Use(limiter)
	e.GET("/ping", func(echo.Context) error { return nil })
	return e
}

// afterTake returns an engine with one policy, on which Take has been called.
func afterTake() *core.Engine {
	engine := core.MustRate(rateText)
	must(engine.Take(ctx, core.Subject{}, "1/hour"))
	return engine
}

// readmeFile is the README's policy file without its store, and with limits that nobody reaches.
func readmeFile() core.Config {
	perUser := core.Policy{Rate: "1000000000/day", Key: []string{"identity"}, Plans: map[string]core.Plan{"pro": {Rate: "5000000000/day"}}}
	return core.Config{
		TrustedProxies: []string{"10.0.0.0/8"},
		Policies:       map[string]core.Policy{"perIp": {Rate: rateText}, "perUser": perUser, "login": {Rate: "5/15 minutes", CountStatus: []string{"401", "403"}}},
		Default:        core.Use("perIp", "perUser"),
		Routes:         map[string]core.List{"POST /login": core.Use("perIp", "login"), "/healthz": core.Use("off")},
	}
}

func twoStagesOnHTTP(cfg core.Config) http.Handler {
	engine := must(core.New(cfg))
	identify := func(r *http.Request) core.Identity { return core.Identity{ID: r.RemoteAddr} }
	return onhttp.HTTP(engine)(onhttp.HTTPAfterAuth(engine, identify)(nothing))
}

func behindSethvargo(key httplimit.KeyFunc, next http.Handler) http.Handler {
	return must(httplimit.NewMiddleware(sethvargo(), key)).Handle(next)
}

func ululeOnGin(opts ...ululegin.Option) gin.HandlerFunc {
	return ululegin.NewMiddleware(ulule(memory.NewStore(), limit), opts...)
}

func middlewareSections() []section {
	clients := addresses(someClients, ":40000")
	return []section{
		{"net/http middleware", func() {
			race{clients: clients, target: 2.2}.run(
				serving("ratelimit", func() http.Handler { return onhttp.HTTP(afterTake())(nothing) }),
				serving("sethvargo", func() http.Handler { return behindSethvargo(httplimit.IPKeyFunc(), nothing) }),
				serving("httprate", behindHTTPRate),
				serving("ulule", func() http.Handler { return ululehttp.NewMiddleware(ulule(memory.NewStore(), limit)).Handler(nothing) }),
				serving("throttled", func() http.Handler {
					return (&throttled.HTTPRateLimiterCtx{RateLimiter: throttledInMemory(), VaryBy: &throttled.VaryBy{RemoteAddr: true}}).RateLimit(nothing)
				}),
			)
		}},
		{"Gin middleware", func() {
			race{clients: clients, target: 2}.run(
				serving("ratelimit", func() http.Handler { return onGin(ongin.Gin(core.MustRate(rateText))) }),
				serving("ulule", func() http.Handler { return onGin(ululeOnGin()) }),
			)
		}},
		{"Two stages on net/http", func() {
			race{clients: clients, target: 1.5}.run(
				serving("ratelimit", func() http.Handler { return twoStagesOnHTTP(readmeFile()) }),
				serving("sethvargo, stacked", func() http.Handler {
					user := func(r *http.Request) (string, error) { return r.RemoteAddr, nil }
					return behindSethvargo(httplimit.IPKeyFunc(), behindSethvargo(user, nothing))
				}),
			)
		}},
		{"Two stages on Gin", func() {
			race{clients: clients, target: 2}.run(
				serving("ratelimit", func() http.Handler {
					engine, identify := must(core.New(readmeFile())), func(c *gin.Context) core.Identity { return core.Identity{ID: c.Request.RemoteAddr} }
					return onGin(ongin.Gin(engine), ongin.GinAfterAuth(engine, identify))
				}),
				serving("ulule, stacked", func() http.Handler {
					return onGin(ululeOnGin(), ululeOnGin(ululegin.WithKeyGetter(func(c *gin.Context) string { return c.Request.RemoteAddr })))
				}),
			)
		}},
		{"With Prometheus", func() {
			race{clients: clients, target: 1.5}.run(
				serving("ratelimit", func() http.Handler {
					return onhttp.HTTP(must(core.New(core.Config{Default: core.Use(rateText), Observer: prommetrics.New().Observer()})))(nothing)
				}),
				serving("sethvargo, no metrics", func() http.Handler { return behindSethvargo(httplimit.IPKeyFunc(), nothing) }),
			)
		}},
		{"Rejecting every request", func() {
			race{clients: clients, target: 1.5}.run(
				answering(http.StatusTooManyRequests, "ratelimit", func() http.Handler { return onhttp.HTTP(core.MustRate("1/hour"))(nothing) }),
				answering(http.StatusTooManyRequests, "sethvargo", func() http.Handler {
					once := must(memorystore.New(&memorystore.Config{Tokens: 1, Interval: time.Hour}))
					return must(httplimit.NewMiddleware(once, httplimit.IPKeyFunc())).Handle(nothing)
				}),
				answering(http.StatusTooManyRequests, "httprate", func() http.Handler { return httprate.LimitByIP(1, 1000*time.Hour)(nothing) }), //nolint:staticcheck // as above
			)
		}},
		{"Echo middleware, no headers", func() {
			race{clients: clients, target: 1}.run(
				serving("ratelimit", func() http.Handler {
					return onEcho(onecho.Echo(must(core.New(core.Config{Default: core.Use(rateText), Headers: core.HeadersNone}))))
				}),
				serving("Echo's own", func() http.Handler {
					return onEcho(middleware.RateLimiter(middleware.NewRateLimiterMemoryStore(limit)))
				}),
			)
		}},
	}
}
