// Package ratelimit limits the calls to a gRPC server, by the policies and the quotas that the
// service's HTTP port has too.
//
//	server := grpc.NewServer(grpc.ChainUnaryInterceptor(ratelimit.Unary(engine)), grpc.ChainStreamInterceptor(ratelimit.Stream(engine)))
//
// To the rules a call is POST /package.Service/Method, and its metadata are its headers.
package ratelimit

import (
	"context"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
)

const unaryChain, streamChain = "unary gRPC calls", "gRPC streams"

// Unary charges the policies that need no identity. Put it in front of authentication.
func Unary(engine *core.Engine) grpc.UnaryServerInterceptor {
	return interceptor{stage: adapter.ChainOf(engine, unaryChain).BeforeAuth()}.unary
}

// UnaryAfterAuth charges the policies that need an identity. Put it behind
// authentication. Without Unary in front of it, it does both stages.
func UnaryAfterAuth(engine *core.Engine, identify func(context.Context) core.Identity) grpc.UnaryServerInterceptor {
	return interceptor{stage: adapter.ChainOf(engine, unaryChain).AfterAuth(identify != nil), identify: identify}.unary
}

// Stream is Unary for streams. Each is one request, and holds its slots until it ends.
func Stream(engine *core.Engine) grpc.StreamServerInterceptor {
	return interceptor{stage: adapter.ChainOf(engine, streamChain).BeforeAuth()}.stream
}

// StreamAfterAuth is UnaryAfterAuth for streams.
func StreamAfterAuth(engine *core.Engine, identify func(context.Context) core.Identity) grpc.StreamServerInterceptor {
	return interceptor{stage: adapter.ChainOf(engine, streamChain).AfterAuth(identify != nil), identify: identify}.stream
}

type interceptor struct {
	stage    *adapter.Stage
	identify func(context.Context) core.Identity
}

func (in interceptor) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	err = in.run(call{ctx: ctx, method: info.FullMethod, payload: req}, info.FullMethod, func(ctx context.Context) (err error) {
		reply, err = handler(ctx, req)
		return err
	})
	return reply, err
}

func (in interceptor) stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	c := call{ctx: stream.Context(), method: withSlash(info.FullMethod)}
	pattern := c.method
	if service == nil { // an UnknownServiceHandler gets whatever name a client makes up
		pattern = ""
	}
	if !info.IsClientStream {
		stream = &oneRequestStream{ServerStream: stream}
		c.payload = stream
	}
	return in.run(c, pattern, func(ctx context.Context) error {
		return handler(service, streamWithContext{stream, context.WithValue(ctx, inStreamKey{}, true)})
	})
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }

// run takes a call through one stage. pattern is its method, if that is one of the server's.
func (in interceptor) run(c call, pattern string, handler func(context.Context) error) error {
	ctx := c.ctx
	var pass adapter.Pass
	defer pass.Leave()
	err := pass.Begin(in.stage, c, nil, &adapter.Route{
		Pattern:  func() string { return pattern },
		Identity: func() core.Identity { return in.identify(ctx) },
	})
	if err != nil { // the engine has logged it
		return status.Error(codes.Internal, "the rate limiter has failed")
	}
	if pass.Rejected() {
		return reject(ctx, pass.Decision, true)
	}

	next, ending := pass.Admit()
	nextCtx := next.Context()
	if pass.HasQuotas() {
		t := trailerIn(ctx)
		if t == nil {
			t = newTrailer(nextCtx)
			defer t.send()
			nextCtx = t
		}
		t.change(pass.AddQuotas)
	}
	if ending == nil {
		return handler(nextCtx)
	}
	final := http.StatusInternalServerError // unless the handler returns
	defer func() { ending.End(final) }()
	err = handler(nextCtx)
	final = statusOf(ctx, err)
	return err
}
