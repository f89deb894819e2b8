package ratelimit_test

import (
	"context"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	ratelimit "github.com/ratelimit/ratelimit/grpc"
)

type handlerFunc = func(context.Context) error

func succeed(context.Context) error { return nil }

// methods are those of the test server. Each is unary, and has a stream with "Stream" added.
var methods = map[string][]string{"test.Public": {"Ping", "Login", "Search"}, "test.Admin": {"Users", "Logs"}, "test.API": {"Me", "Export"}}

func first(ctx context.Context, name string) string {
	return strings.Join(metadata.ValueFromIncomingContext(ctx, name), "")
}

func identify(ctx context.Context) core.Identity {
	id := core.Identity{ID: first(ctx, "test-user"), Plan: first(ctx, "test-plan")}
	if org := first(ctx, "test-org"); org != "" {
		id.Attrs = map[string]string{"org": org}
	}
	return id
}

// outermost recovers from a panic. All clients are on loopback, so it takes test-peer for their address.
func outermost(ctx context.Context, next handlerFunc) (err error) {
	defer func() {
		if recover() != nil {
			err = status.Error(codes.Internal, "a panic")
		}
	}()
	if address := first(ctx, "test-peer"); address != "" {
		from, _ := net.ResolveTCPAddr("tcp", address)
		ctx = peer.NewContext(ctx, &peer.Peer{Addr: from})
	}
	return next(ctx)
}

type withContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s withContext) Context() context.Context { return s.ctx }

var errStranger = status.Error(codes.Unauthenticated, "log in")

// interceptors has both stages, and between them authentication for test.API.
func interceptors(engine *core.Engine) []grpc.ServerOption {
	unaryAfterAuth, streamAfterAuth := ratelimit.UnaryAfterAuth(engine, identify), ratelimit.StreamAfterAuth(engine, identify)
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(
			func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (reply any, err error) {
				err = outermost(ctx, func(ctx context.Context) (err error) {
					reply, err = next(ctx, req)
					return err
				})
				return reply, err
			},
			ratelimit.Unary(engine),
			func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
				switch {
				case !strings.HasPrefix(info.FullMethod, "/test.API/"):
					return next(ctx, req)
				case identify(ctx).ID == "":
					return nil, errStranger
				}
				return unaryAfterAuth(ctx, req, info, next)
			}),
		grpc.ChainStreamInterceptor(
			func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
				return outermost(stream.Context(), func(ctx context.Context) error { return next(service, withContext{stream, ctx}) })
			},
			ratelimit.Stream(engine),
			func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
				switch {
				case !strings.HasPrefix(info.FullMethod, "/test.API/"):
					return next(service, stream)
				case identify(stream.Context()).ID == "":
					return errStranger
				}
				return streamAfterAuth(service, stream, info, next)
			}),
	}
}

// newServer runs handle in all its methods, as generated code would.
func newServer(handle handlerFunc, opts ...grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(opts...)
	for service, names := range methods {
		desc := grpc.ServiceDesc{ServiceName: service, HandlerType: (*any)(nil)}
		for _, name := range names {
			desc.Methods = append(desc.Methods, grpc.MethodDesc{MethodName: name,
				Handler: func(_ any, ctx context.Context, _ func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
					info := &grpc.UnaryServerInfo{FullMethod: "/" + service + "/" + name}
					return intercept(ctx, nil, info, func(ctx context.Context, _ any) (any, error) { return &emptypb.Empty{}, handle(ctx) })
				}})
			desc.Streams = append(desc.Streams, grpc.StreamDesc{StreamName: name + "Stream", ServerStreams: true,
				Handler: func(_ any, stream grpc.ServerStream) error {
					if err := stream.RecvMsg(&emptypb.Empty{}); err != nil { // or the reply could overtake it, and fail the client's Send
						return err
					}
					if err := handle(stream.Context()); err != nil {
						return err
					}
					return stream.SendMsg(&emptypb.Empty{})
				}})
		}
		server.RegisterService(&desc, struct{}{})
	}
	return server
}

// client is grpc-go's, on loopback.
type client struct{ *grpc.ClientConn }

func connect(t *testing.T, server *grpc.Server, opts ...grpc.DialOption) client {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }() // it ends with the test
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	return client{conn}
}

// call serves for a stream too, as those here have one reply.
func (c client) call(ctx context.Context, method string, pairs ...string) (s *status.Status, trailer metadata.MD) {
	err := c.Invoke(metadata.AppendToOutgoingContext(ctx, pairs...), method, &emptypb.Empty{}, &emptypb.Empty{}, grpc.Trailer(&trailer))
	return status.Convert(err), trailer
}

func (c client) code(ctx context.Context, method string, pairs ...string) codes.Code {
	s, _ := c.call(ctx, method, pairs...)
	return s.Code()
}

func parse(t *testing.T, file string) core.Config {
	cfg, err := config.Parse("limits.yaml", []byte(file))
	require.NoError(t, err)
	return cfg
}

// bothKinds runs a test on a unary method and on a stream. suffix ends the methods' names.
func bothKinds(t *testing.T, test func(t *testing.T, suffix string)) {
	t.Run("unary", func(t *testing.T) { test(t, "") })
	t.Run("stream", func(t *testing.T) { test(t, "Stream") })
}
