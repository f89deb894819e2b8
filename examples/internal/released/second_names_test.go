package released

import (
	"context"
	"net/http"
	"net/netip"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/admin"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
	onEcho "github.com/ratelimit/ratelimit/echo"
	onEcho5 "github.com/ratelimit/ratelimit/echo/echo5"
	onGin "github.com/ratelimit/ratelimit/gin"
	onHTTP "github.com/ratelimit/ratelimit/nethttp"
)

// Like names_test.go, for the names that the second release's manual added. Those
// of otelmetrics are in the manual's own snippets, which the tests compile.

var (
	_ interface {
		Wait(context.Context, core.Subject, ...string) (core.Decision, error)
		Ping(context.Context) error
		Config() core.Config
		Block(context.Context, core.Override) (core.Override, error)
		Override(context.Context, core.Override) (core.Override, error)
		Grant(context.Context, core.Override) (core.Override, error)
		Lift(context.Context, core.Override) ([]core.Override, error)
		Overrides(context.Context) ([]core.Override, error)
	} = &core.Engine{}

	_ interface {
		Settle(context.Context, int64, ...string) error
		Cancel(context.Context) error
		Release(context.Context)
		Blocked() bool
	} = &core.Decision{}

	_ func(core.Config) ([]core.Mistake, error) = core.Config.Check

	_ = core.Identity{Anchor: time.Time{}}
	_ = core.Subject{Costs: map[string]int64{}, Endpoint: ""}
	_ = core.Quota{Used: int64(0), Soft: true, Banned: true, Concurrent: true}
	_ = core.Usage{Quota: core.Quota{}, PeriodEnd: time.Time{}}
	_ = core.Event{Cost: int64(0), Charged: true, Local: true, Percent: 0, Context: context.Background(), Client: core.Identity{}}
	_ = core.Observer{Settlement: func(core.Event) {}, Threshold: func(core.Event) {}}
	_ = core.Plan{Concurrent: int64(0), Soft: true}

	_ = core.Override{
		IP: netip.Prefix{}, Identity: "", Attr: "", Policy: "", Rate: "", Units: int64(0), ID: "",
		For: time.Hour, Reason: "", By: "",
	}
	_ = core.Policy{
		Concurrent: int64(0), Lease: time.Second, Wait: time.Second, Ban: []time.Duration{}, Prefetch: true,
		Timezone: "", Anchored: true, Soft: true, NotifyAt: []int{},
	}
	_ = core.Config{Headers: core.HeadersIETF12, OnStoreFailure: core.FailLocal}
)

var (
	_ func(*core.Engine, admin.Authorize, ...admin.Option) http.Handler = admin.New
	_ admin.Authorize                                                   = func(*http.Request) (string, admin.Access) { return "", admin.None }
	_                                                                   = []admin.Access{admin.Read, admin.Write}

	_ store.Leaser = memstore.Store{MaxLogBytes: int64(0)}
	_              = store.Op{Err: store.ErrSetup}

	_ store.OverrideLog = interface {
		ReadOverrides(context.Context, int64) (store.OverridePage, error)
		WriteOverrides(context.Context, store.OverrideChange) (bool, error)
	}(nil)
)

var (
	_ func(*gin.Context) []core.Quota   = onGin.Overage
	_ func(echo.Context) []core.Quota   = onEcho.Overage
	_ func(*echo5.Context) []core.Quota = onEcho5.Overage
	_ func(*http.Request) []core.Quota  = onHTTP.Overage

	_ func(*core.Engine, http.RoundTripper, ...string) http.RoundTripper = onHTTP.Transport
	_ error                                                              = &onHTTP.RejectedError{Host: "", Decision: core.Decision{}}
)
