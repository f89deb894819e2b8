package main

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

func start(t *testing.T) (url string, conn *grpc.ClientConn) {
	engine := limittest.New(t, "limits.yaml").Engine
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpcServer(engine)
	go func() { _ = server.Serve(listener) }() // it ends with the test
	t.Cleanup(server.Stop)
	conn, err = grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	return e2e.Serve(t, engine, httpServer), conn
}

func as(t *testing.T, customer string) context.Context {
	return metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+customer)
}

func TestBothPortsSpendOneQuota(t *testing.T) {
	url, conn := start(t)
	overHTTP := func() e2e.Response { return e2e.Get(t, url+"/items", "Authorization: Bearer ann") }
	overGRPC := func(customer string) (codes.Code, []string) {
		var trailer metadata.MD
		_, err := grpc_health_v1.NewHealthClient(conn).Check(as(t, customer), &grpc_health_v1.HealthCheckRequest{}, grpc.Trailer(&trailer))
		return status.Code(err), trailer["ratelimit"]
	}
	require.Equal(t, []int{200, 200, 200, 200}, e2e.Statuses(4, overHTTP))
	code, quotas := overGRPC("ann")
	assert.Equal(t, codes.OK, code)
	assert.Equal(t, []string{`"perIp";r=595;t=60, "daily";r=0;t=86400`}, quotas)

	assert.Equal(t, 429, overHTTP().Status)
	code, _ = overGRPC("ann")
	assert.Equal(t, codes.ResourceExhausted, code)
	code, _ = overGRPC("bob")
	assert.Equal(t, codes.OK, code)
}

func TestTheMessagesWithinAStream(t *testing.T) {
	_, conn := start(t)
	stream, err := reflection.NewServerReflectionClient(conn).ServerReflectionInfo(as(t, "ann"))
	require.NoError(t, err)
	for i := range 21 {
		require.NoError(t, stream.Send(&reflection.ServerReflectionRequest{MessageRequest: &reflection.ServerReflectionRequest_ListServices{}}))
		_, err = stream.Recv()
		require.Equal(t, i < 20, err == nil, err)
	}
	assert.Equal(t, codes.ResourceExhausted, status.Code(err))
}
