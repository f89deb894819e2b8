package main

import (
	"context"
	"errors"
	"net"

	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/ratelimit"
	vargo "github.com/sethvargo/go-limiter"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/ratelimit/ratelimit/core"
	ongrpc "github.com/ratelimit/ratelimit/grpc"
)

func grpcSections() []section {
	ours := func(name string, headers core.HeaderMode) contender {
		return contender{name, func() decider {
			engine := must(core.New(core.Config{Default: core.Use(rateText), Headers: headers}))
			ongrpc.Stream(engine) // a server has both
			return intercepting(ongrpc.Unary(engine))
		}}
	}
	theirs := contender{"go-grpc-middleware", func() decider {
		return intercepting(middleware.UnaryServerInterceptor(perClient{sethvargo()}))
	}}
	return []section{{"A gRPC interceptor", func() {
		race{clients: addresses(someClients, ":40000"), target: 1, against: theirs.name}.
			run(ours("ratelimit", core.HeadersNone), theirs, ours("with quota metadata", core.HeadersIETF))
	}}}
}

// perClient is go-grpc-middleware's Limiter over sethvargo's store.
type perClient struct{ store vargo.Store }

func (l perClient) Limit(ctx context.Context) error {
	from, _ := peer.FromContext(ctx)
	host, _, _ := net.SplitHostPort(from.Addr.String())
	if _, _, _, ok, err := l.store.Take(ctx, host); err != nil || !ok {
		return errors.New("rejected")
	}
	return nil
}

// intercepting gives each client the context that a server would.
func intercepting(intercept grpc.UnaryServerInterceptor) decider {
	base := grpc.NewContextWithServerTransportStream(ctx, noStream{})
	base = metadata.NewIncomingContext(base, metadata.Pairs(":authority", "api.example", "content-type", "application/grpc", "user-agent", "grpc-go"))
	contexts := map[string]context.Context{}
	for _, client := range addresses(someClients, ":40000") {
		contexts[client] = peer.NewContext(base, &peer.Peer{Addr: must(net.ResolveTCPAddr("tcp", client))})
	}
	info := &grpc.UnaryServerInfo{FullMethod: "/bench.API/Ping"}
	return func(client string) bool {
		_, err := intercept(contexts[client], nil, info, func(context.Context, any) (any, error) { return nil, nil })
		return err == nil
	}
}

type noStream struct{ grpc.ServerTransportStream }

func (noStream) SetTrailer(metadata.MD) error { return nil }
