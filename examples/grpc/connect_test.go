package main

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/limittest"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

type empty = emptypb.Empty

// answer is what both handlers end with: an error or nil.
type answer func(ctx context.Context, response http.Header) error

func succeed(context.Context, http.Header) error { return nil }

// connectCalls returns a unary and a streaming call.
func connectCalls(t *testing.T, file string, end answer, protocol ...connect.ClientOption) (*limittest.Rig, map[string]func(context.Context) error) {
	rig, mux := limittest.FromConfig(t, parse(t, file)), http.NewServeMux()
	mux.Handle("/test.API/Unary", connect.NewUnaryHandlerSimple("/test.API/Unary", func(ctx context.Context, _ *empty) (*empty, error) {
		call, _ := connect.CallInfoForHandlerContext(ctx)
		return &empty{}, end(ctx, call.ResponseHeader())
	}, connect.WithIdempotency(connect.IdempotencyNoSideEffects)))
	mux.Handle("/test.API/Stream", connect.NewServerStreamHandlerSimple("/test.API/Stream", func(ctx context.Context, _ *empty, stream *connect.ServerStream[empty]) error {
		return errors.Join(stream.Send(&empty{}), end(ctx, stream.ResponseTrailer()))
	}))
	server := httptest.NewUnstartedServer(ratelimit.HTTP(rig.Engine)(mux))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)

	client := func(method string) *connect.Client[empty, empty] {
		return connect.NewClient[empty, empty](server.Client(), server.URL+"/test.API/"+method, protocol...)
	}
	return rig, map[string]func(context.Context) error{
		"unary": func(ctx context.Context) error {
			_, err := client("Unary").CallUnary(ctx, connect.NewRequest(&empty{}))
			return err
		},
		"stream": func(ctx context.Context) error {
			stream, err := client("Stream").CallServerStream(ctx, connect.NewRequest(&empty{}))
			if err != nil {
				return err
			}
			for stream.Receive() {
				continue
			}
			return errors.Join(stream.Err(), stream.Close())
		},
	}
}

func parse(t *testing.T, file string) core.Config {
	cfg, err := config.Parse("limits.yaml", []byte(file))
	require.NoError(t, err)
	return cfg
}

var withoutGzip = connect.WithAcceptCompression("gzip", nil, nil)

var protocols = map[string][]connect.ClientOption{
	"Connect":               nil,
	"Connect without gzip":  {withoutGzip},
	"Connect in JSON":       {connect.WithProtoJSON()},
	"gRPC":                  {connect.WithGRPC()},
	"gRPC in JSON":          {connect.WithGRPC(), connect.WithProtoJSON()},
	"gRPC-Web":              {connect.WithGRPCWeb()},
	"gRPC-Web without gzip": {connect.WithGRPCWeb(), withoutGzip},
}

func TestConnectClientsGetResourceExhausted(t *testing.T) {
	all := maps.Clone(protocols)
	all["Connect by GET"] = []connect.ClientOption{connect.WithHTTPGet(), connect.WithIdempotency(connect.IdempotencyNoSideEffects)}
	for name, protocol := range all {
		t.Run(name, func(t *testing.T) {
			rig, calls := connectCalls(t, "{onStoreFailure: deny, routes: {/test.API/*: 1/hour}}", succeed, protocol...)
			for kind, call := range calls {
				require.NoError(t, call(t.Context()), kind)
				rejection, _ := errors.AsType[*connect.Error](call(t.Context()))
				require.NotNil(t, rejection, kind)
				assert.Equal(t, connect.CodeResourceExhausted, rejection.Code(), "%s: %v", kind, rejection)
				assert.Equal(t, "Too many requests. Try again in 3600 s.", rejection.Message(), kind)
				assert.Equal(t, "3600", rejection.Meta().Get("Retry-After"), kind)
			}
			rig.FailStore()
			for kind, call := range calls {
				assert.Equal(t, connect.CodeUnavailable, connect.CodeOf(call(t.Context())), kind)
			}
		})
	}
}

const threeFailures = "routes: {/test.API/*: [{rate: 3/hour, countStatus: 401}]}"

func TestCountStatusSeesAConnectCallsOwnStatus(t *testing.T) {
	stranger := connect.NewError(connect.CodeUnauthenticated, errors.New("log in"))
	for name, c := range map[string]struct {
		end  answer
		runs int64
	}{
		"success":        {succeed, 6},
		"another error":  {func(context.Context, http.Header) error { return connect.NewError(connect.CodeNotFound, nil) }, 6},
		"wrong password": {func(context.Context, http.Header) error { return stranger }, 3},
		"wrong password, with a header": {func(_ context.Context, response http.Header) error {
			response.Set("Request-Id", "7") // gRPC-Web then has its status in the body
			return stranger
		}, 3},
	} {
		for protocolName, protocol := range protocols {
			var runs atomic.Int64
			_, calls := connectCalls(t, threeFailures, func(ctx context.Context, response http.Header) error {
				runs.Add(1)
				return c.end(ctx, response)
			}, protocol...)
			for kind, call := range calls {
				for range 6 {
					_ = call(t.Context())
				}
				assert.Equal(t, c.runs, runs.Swap(0), "%s, %s, %s", name, protocolName, kind)
			}
		}
	}
}

// A client that sends a timeout need not hang up to cut a slow refusal short.
func TestACallThatReachesItsOwnTimeoutCounts(t *testing.T) {
	for contentType, timeout := range map[string][2]string{
		"application/proto":    {"Connect-Timeout-Ms", "1"},
		"application/grpc-web": {"Grpc-Timeout", "1m"},
	} {
		slow := connect.NewUnaryHandlerSimple("/test.API/Unary", func(ctx context.Context, _ *empty) (*empty, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})
		limited := ratelimit.HTTP(limittest.FromConfig(t, parse(t, threeFailures)).Engine)(slow)
		for i := range 4 {
			body := map[string]string{"application/grpc-web": "\x00\x00\x00\x00\x00"}[contentType]
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/test.API/Unary", strings.NewReader(body))
			r.Header.Set("Content-Type", contentType)
			r.Header.Set(timeout[0], timeout[1])
			limited.ServeHTTP(w, r)
			assert.Equal(t, i == 3, w.Header().Get("Retry-After") == "3600", "%s, call %d", contentType, i+1)
		}
	}
}
