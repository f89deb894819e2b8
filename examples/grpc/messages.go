package main

import (
	"context"

	"google.golang.org/grpc"

	"github.com/ratelimit/ratelimit/core"
	ongrpc "github.com/ratelimit/ratelimit/grpc"
)

// limitedStream charges each message that a client sends within a stream.
type limitedStream struct {
	grpc.ServerStream
	engine  *core.Engine
	subject core.Subject
}

func (s limitedStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	d, err := s.engine.Take(s.Context(), s.subject, "messages")
	if err != nil || d.Allowed() {
		return err
	}
	return ongrpc.Reject(s.Context(), d)
}

func limitMessages(engine *core.Engine, identify func(context.Context) core.Identity) grpc.StreamServerInterceptor {
	return func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		ctx := stream.Context()
		subject := core.Subject{IP: ongrpc.ClientIP(ctx, engine), Identity: identify(ctx)}
		return handler(service, limitedStream{stream, engine, subject})
	}
}
