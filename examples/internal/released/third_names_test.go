package released

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"net/netip"

	"google.golang.org/grpc"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/adapter/httpadapter"
	"github.com/ratelimit/ratelimit/core/admin"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/pgstore"
	"github.com/ratelimit/ratelimit/core/prommetrics"
	"github.com/ratelimit/ratelimit/core/store"
	onGRPC "github.com/ratelimit/ratelimit/grpc"
	onHTTP "github.com/ratelimit/ratelimit/nethttp"
)

// Like names_test.go, for the names that the third release's manual added.

var (
	_ func(string, ...string) *core.Engine                = core.MustRate
	_ func(context.Context, core.Subject) context.Context = onHTTP.WithSubject
	_ func() admin.Option                                 = admin.AllServers
	_ func(string) prommetrics.Option                     = prommetrics.WithName
	_ config.StoreFunc                                    = pgstore.FromSettings

	_ store.Store = pgstore.Store{URL: "", Pool: nil}
	_ store.Board
	_ = []error{store.ErrNotRun, &store.Late{}}
	_ = core.Quota{Local: true}
	_ = core.Override{Attrs: map[string]string{}}
)

type identifyCall = func(context.Context) core.Identity

var (
	_ func(*core.Engine) grpc.UnaryServerInterceptor                = onGRPC.Unary
	_ func(*core.Engine, identifyCall) grpc.UnaryServerInterceptor  = onGRPC.UnaryAfterAuth
	_ func(*core.Engine) grpc.StreamServerInterceptor               = onGRPC.Stream
	_ func(*core.Engine, identifyCall) grpc.StreamServerInterceptor = onGRPC.StreamAfterAuth
	_ func(*core.Engine, *grpc.Server) error                        = onGRPC.Verify
	_ func(*core.Engine, *grpc.Server)                              = onGRPC.Include
	_ func(context.Context, int64, ...string) error                 = onGRPC.Settle
	_ func(context.Context) []core.Quota                            = onGRPC.Overage
	_ func(context.Context, *core.Engine) netip.Addr                = onGRPC.ClientIP
	_ func(context.Context, core.Decision) error                    = onGRPC.Reject
)

// The manual has an adapter of one's own follow that for Gin, which used these.

type hijack = func() (net.Conn, *bufio.ReadWriter, error)

var (
	_ interface {
		Begin(*adapter.Stage, http.ResponseWriter, *http.Request, adapter.Exchange, *adapter.Route) error
		Current() *http.Request
		Rejected() bool
		Decision() core.Decision
		Leave()
	} = &httpadapter.Pass{Request: &http.Request{}, Ending: &adapter.Ending{}}

	_ interface {
		Sent(status int)
		End(status int)
	} = &adapter.Ending{}

	_ func(http.ResponseWriter, *http.Request, core.Decision, func(core.Decision)) = httpadapter.Respond
	_ func(*adapter.Ending, hijack) (net.Conn, *bufio.ReadWriter, error)           = httpadapter.Hijack
)
