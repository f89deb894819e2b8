package released

import (
	"context"
	"iter"
	"log/slog"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jonboulle/clockwork"
	"github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/kvstore"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/prommetrics"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/core/store"
	onEcho "github.com/ratelimit/ratelimit/echo"
	onEcho5 "github.com/ratelimit/ratelimit/echo/echo5"
	onGin "github.com/ratelimit/ratelimit/gin"
	"github.com/ratelimit/ratelimit/legacy"
	onHTTP "github.com/ratelimit/ratelimit/nethttp"
)

// The compiler is this file's test. It has each name that the first release's
// manual shows, with its type. One may go only with an upgrade step in the changelog.

var (
	_ func(core.Config) (*core.Engine, error) = core.New
	_ func(string, ...string) *core.Engine    = core.MustRate
	_ func(...string) core.List               = core.Use

	_ interface {
		Take(context.Context, core.Subject, ...string) (core.Decision, error)
		Peek(context.Context, core.Subject, ...string) (core.Decision, error)
		Reset(context.Context, core.Subject, ...string) error
		Usage(context.Context, core.Subject) ([]core.Usage, error)
		ResetAll(context.Context, core.Subject) ([]core.Usage, error)
		Reload(core.Config) error
		Close() error
	} = &core.Engine{}

	_ interface {
		Allowed() bool
		Status() int
		Violated() []string
		Quotas() iter.Seq[core.Quota]
	} = core.Decision{Outcome: core.Rejected, RetryAfter: time.Second}

	_ = []core.Outcome{core.Allowed, core.FailedOpen, core.Rejected, core.Unavailable, core.ShadowRejected}
	_ = core.Quota{Policy: "", Limit: int64(0), Remaining: int64(0)}
	_ = core.Subject{Identity: core.Identity{ID: "", Plan: "", Attrs: map[string]string{}}, IP: netip.Addr{}, Cost: int64(0), Request: &http.Request{}}
	_ = core.Request{HTTP: &http.Request{}, Identity: core.Identity{}}
	_ = core.Event{Quota: core.Quota{}, Route: "", IP: netip.Addr{}, Identity: ""}

	_ = core.Config{
		Policies: map[string]core.Policy{"": {
			Rate: "", Stage: core.AfterAuth,
			KeyFunc:  func(core.Request) (string, error) { return "", nil },
			CostFunc: func(core.Request) (int64, error) { return 0, nil },
			RateFunc: func(core.Request) (core.Plan, error) { return core.Plan{Rate: ""}, nil },
			SkipFunc: func(core.Request) bool { return false },
		}},
		Default: core.List{}, Routes: map[string]core.List{}, Store: memstore.Store{}, Algorithms: []*algorithm.Algorithm{},
		Limiters: map[string]core.Limiter{"": core.LimiterFunc(func(core.Request) (core.Verdict, error) {
			return core.Verdict{Rejected: true, RetryAfter: time.Second, Done: func() {}}, nil
		})},
		Clock: clockwork.NewRealClock(), Logger: slog.Default(), ClientIP: func(*http.Request) netip.Addr { return netip.Addr{} },
		Observer: core.Observer{Decision: func(core.Event) {}, StoreCall: func(time.Duration) {}, StoreState: func(error) {}},
	}
)

var (
	_ func(string, ...config.Option) (core.Config, error)          = config.Load
	_ func(string, []byte, ...config.Option) (core.Config, error)  = config.Parse
	_ func(*core.Engine, string, ...config.Option) (func(), error) = config.Watch

	_ = []config.Option{
		config.Edit(func(*core.Config) {}), config.WithAlgorithm(algorithm.FixedWindow), config.WithLimiter("", legacy.FromAllow(nil)),
		config.WithStore("", func(map[string]string) (store.Store, error) {
			return kvstore.Store{Dir: "", Cache: kvstore.Cache(nil)}, nil
		}),
	}
	_ = redisstore.Store{Client: redis.UniversalClient(nil)}

	_ = algorithm.Algorithm{
		Name: "", Lua: "", MaxLimit: 1,
		Step: func(r *algorithm.Rule, s algorithm.State, _, _ int64) algorithm.Outcome {
			return algorithm.Outcome{Result: algorithm.Result{Allowed: true, Remaining: r.Interval, Reset: 0, Wait: 0}, Write: true, State: s, Expires: s.Time}
		},
		Adjust: func(*algorithm.Rule, algorithm.State, int64, int64, int64) (out algorithm.Outcome) { return out },
	}
	_ func(store.Verb, []store.Op, int64) = store.Compute
	_                                     = store.Op{Loaded: algorithm.State{}}
	_                                     = []error{store.ErrBug, store.ErrBusy, store.ErrFull}

	_ store.Store = interface {
		Check(*algorithm.Algorithm) error
		Open(store.Env) (store.Counters, error)
	}(nil)
	_ store.Counters = interface {
		Apply(context.Context, store.Verb, []store.Op) error
		Close() error
	}(nil)

	_ interface {
		Observer() core.Observer
		Collector(*core.Engine) prometheus.Collector
	} = prommetrics.New()

	_ func(legacy.RateLimit) core.Limiter                            = legacy.Adapt //nolint:staticcheck // it is released
	_ func(legacy.EchoStore, func(core.Request) string) core.Limiter = legacy.FromEchoStore
)

var (
	_ func(testing.TB, string, ...config.Option) *limittest.Rig = limittest.New
	_ func(testing.TB, core.Config) *limittest.Rig              = limittest.FromConfig
	_ func() *core.Engine                                       = limittest.Unlimited
	_ func(*testing.T, *algorithm.Algorithm)                    = limittest.TestAlgorithm
	_ func(*testing.T, *algorithm.Algorithm, store.Store, int)  = limittest.TestAgreement
	_ func(*testing.T, limittest.NewStore)                      = limittest.TestStore
	_ func(*testing.T, limittest.Adapter)                       = limittest.TestAdapter

	_ interface {
		Exhaust(core.Subject, string)
		FailStore()
		RestoreStore()
	} = &limittest.Rig{Engine: &core.Engine{}, Clock: &clockwork.FakeClock{}}
)

var (
	_ func(*core.Engine, ...onGin.Option) gin.HandlerFunc                                   = onGin.Gin
	_ func(*core.Engine, func(*gin.Context) core.Identity, ...onGin.Option) gin.HandlerFunc = onGin.GinAfterAuth
	_ func(*core.Engine, ...string) gin.HandlerFunc                                         = onGin.Limit
	_ func(*core.Engine, *gin.Engine) error                                                 = onGin.Verify
	_ func(*gin.Context, core.Decision)                                                     = onGin.Reject
	_ func(*gin.Context, int64, ...string) error                                            = onGin.Settle
	_ func(*core.Engine, *gin.Context) netip.Addr                                           = onGin.ClientIP
	_ func(func(*gin.Context, core.Decision)) onGin.Option                                  = onGin.WithBody

	_ func(*core.Engine, ...onEcho.Option) echo.MiddlewareFunc                                   = onEcho.Echo
	_ func(*core.Engine, func(echo.Context) core.Identity, ...onEcho.Option) echo.MiddlewareFunc = onEcho.EchoAfterAuth
	_ func(*core.Engine, ...string) echo.MiddlewareFunc                                          = onEcho.Limit
	_ func(*core.Engine, *echo.Echo) error                                                       = onEcho.Verify
	_ func(echo.Context, core.Decision) error                                                    = onEcho.Reject
	_ func(echo.Context, int64, ...string) error                                                 = onEcho.Settle
	_ func(*core.Engine, echo.Context) netip.Addr                                                = onEcho.ClientIP
	_ func(func(echo.Context, core.Decision) error) onEcho.Option                                = onEcho.WithBody

	_ func(*core.Engine, ...onEcho5.Option) echo5.MiddlewareFunc                                     = onEcho5.Echo
	_ func(*core.Engine, func(*echo5.Context) core.Identity, ...onEcho5.Option) echo5.MiddlewareFunc = onEcho5.EchoAfterAuth
	_ func(*core.Engine, ...string) echo5.MiddlewareFunc                                             = onEcho5.Limit
	_ func(*core.Engine, *echo5.Echo) error                                                          = onEcho5.Verify
	_ func(*echo5.Context, core.Decision) error                                                      = onEcho5.Reject
	_ func(*echo5.Context, int64, ...string) error                                                   = onEcho5.Settle
	_ func(*core.Engine, *echo5.Context) netip.Addr                                                  = onEcho5.ClientIP
	_ func(func(*echo5.Context, core.Decision) error) onEcho5.Option                                 = onEcho5.WithBody

	_ func(*core.Engine, ...onHTTP.Option) func(http.Handler) http.Handler                                    = onHTTP.HTTP
	_ func(*core.Engine, func(*http.Request) core.Identity, ...onHTTP.Option) func(http.Handler) http.Handler = onHTTP.HTTPAfterAuth
	_ func(*core.Engine, ...string) func(http.Handler) http.Handler                                           = onHTTP.Limit
	_ func(*core.Engine, http.Handler, ...string) error                                                       = onHTTP.Verify
	_ func(http.ResponseWriter, *http.Request, core.Decision)                                                 = onHTTP.Reject
	_ func(*http.Request, int64, ...string) error                                                             = onHTTP.Settle
	_ func(*core.Engine, *http.Request) netip.Addr                                                            = onHTTP.ClientIP
	_ func(func(http.ResponseWriter, *http.Request, core.Decision)) onHTTP.Option                             = onHTTP.WithBody
	_ func(func(*http.Request) string) onHTTP.Option                                                          = onHTTP.WithPattern
)
