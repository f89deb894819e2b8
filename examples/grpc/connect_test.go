package main

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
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

// connectBody is the manual's recipe.
func connectBody() ratelimit.Option {
	errorWriter := connect.NewErrorWriter()
	return ratelimit.WithBody(func(w http.ResponseWriter, r *http.Request, d core.Decision) {
		code := connect.CodeResourceExhausted
		if d.Outcome == core.Unavailable {
			code = connect.CodeUnavailable
		}
		_ = errorWriter.Write(w, r, connect.NewError(code, errors.New(http.StatusText(d.Status()))))
		w.WriteHeader(http.StatusOK) // for gRPC-Web, whose error is in its headers alone
	})
}

type empty = emptypb.Empty

// connectCalls returns a unary and a streaming call, whose handlers both end with an error or nil.
func connectCalls(t *testing.T, file string, answer error, protocol ...connect.ClientOption) (*limittest.Rig, map[string]func() error) {
	cfg, err := config.Parse("limits.yaml", []byte(file))
	require.NoError(t, err)
	rig, mux := limittest.FromConfig(t, cfg), http.NewServeMux()
	mux.Handle("/test.API/Unary", connect.NewUnaryHandlerSimple("/test.API/Unary", func(context.Context, *empty) (*empty, error) { return &empty{}, answer }))
	mux.Handle("/test.API/Stream", connect.NewServerStreamHandlerSimple("/test.API/Stream", func(context.Context, *empty, *connect.ServerStream[empty]) error { return answer }))
	server := httptest.NewUnstartedServer(ratelimit.HTTP(rig.Engine, connectBody())(mux))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)

	client := func(method string) *connect.Client[empty, empty] {
		return connect.NewClient[empty, empty](server.Client(), server.URL+"/test.API/"+method, protocol...)
	}
	return rig, map[string]func() error{
		"unary": func() error {
			_, err := client("Unary").CallUnary(t.Context(), connect.NewRequest(&empty{}))
			return err
		},
		"stream": func() error {
			stream, err := client("Stream").CallServerStream(t.Context(), connect.NewRequest(&empty{}))
			if err != nil {
				return err
			}
			stream.Receive()
			return errors.Join(stream.Err(), stream.Close())
		},
	}
}

var protocols = map[string][]connect.ClientOption{"Connect": nil, "gRPC": {connect.WithGRPC()}, "gRPC-Web": {connect.WithGRPCWeb()}}

func TestConnectClientsGetResourceExhausted(t *testing.T) {
	for name, protocol := range protocols {
		rig, calls := connectCalls(t, "{onStoreFailure: deny, routes: {/test.API/*: 1/hour}}", nil, protocol...)
		for kind, call := range calls {
			require.NoError(t, call(), name, kind)
			rejection, _ := errors.AsType[*connect.Error](call())
			require.NotNil(t, rejection, name, kind)
			assert.Equal(t, connect.CodeResourceExhausted, rejection.Code(), "%s, %s: %v", name, kind, rejection)
			assert.Equal(t, "3600", rejection.Meta().Get("Retry-After"), name, kind)
		}
		rig.FailStore()
		assert.Equal(t, connect.CodeUnavailable, connect.CodeOf(calls["unary"]()), name)
	}
}

func TestCountStatusSeesOnlyConnectsUnaryErrors(t *testing.T) {
	stranger := connect.NewError(connect.CodeUnauthenticated, errors.New("log in"))
	for name, protocol := range protocols {
		_, calls := connectCalls(t, "routes: {/test.API/*: [{rate: 1/hour, countStatus: 401}]}", stranger, protocol...)
		for kind, call := range calls {
			require.Equal(t, connect.CodeUnauthenticated, connect.CodeOf(call()))
			counted := connect.CodeOf(call()) == connect.CodeResourceExhausted
			assert.Equal(t, name == "Connect" && kind == "unary", counted, name, kind)
		}
	}
}
