package ratelimit

import (
	"context"
	"net/http"
	"net/netip"

	"google.golang.org/grpc"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
)

// Settle reports the call's real cost to its policies with settle, or to those
// named. It works after the client has left.
func Settle(ctx context.Context, cost int64, policies ...string) error {
	return adapter.Settle(ctx, cost, policies...)
}

// Overage returns the soft quotas that the call is above.
func Overage(ctx context.Context) []core.Quota { return adapter.Overage(ctx) }

// ClientIP returns the address that the engine counts the call under.
func ClientIP(ctx context.Context, engine *core.Engine) netip.Addr {
	method, _ := grpc.Method(ctx)
	return adapter.ClientIP(engine, call{ctx: ctx, method: method})
}

// Verify checks the rules against a server's methods, once its services are registered. It returns
// core.Mistakes for a rule that matches none, and for a kind of method that lacks an interceptor it needs.
func Verify(engine *core.Engine, server *grpc.Server) error {
	Include(engine, server)
	return adapter.Verify(engine, nil)
}

// Include replaces Verify where the engine serves HTTP too. The HTTP adapter's Verify then
// checks the rules against its routes and this server's methods together. Call it after
// registering the services.
func Include(engine *core.Engine, server *grpc.Server) {
	for service, info := range server.GetServiceInfo() {
		for _, method := range info.Methods {
			chain := unaryChain
			if method.IsClientStream || method.IsServerStream {
				chain = streamChain
			}
			adapter.ChainOf(engine, chain).Include(http.MethodPost + " /" + service + "/" + method.Name)
		}
	}
}
