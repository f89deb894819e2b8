package ratelimit_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/limittest"
	ratelimit "github.com/ratelimit/ratelimit/grpc"
)

const uploadMethod = "/test.Files/Upload"

// uploadServer decodes each message before it calls the interceptor, as generated code does.
func uploadServer(engine *core.Engine) *grpc.Server {
	server := grpc.NewServer(grpc.UnaryInterceptor(ratelimit.UnaryAfterAuth(engine, identify)))
	handler := func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		file := new(wrapperspb.BytesValue)
		if err := decode(file); err != nil {
			return nil, err
		}
		return intercept(ctx, file, &grpc.UnaryServerInfo{FullMethod: uploadMethod}, func(context.Context, any) (any, error) { return &emptypb.Empty{}, nil })
	}
	methods := []grpc.MethodDesc{{MethodName: "Upload", Handler: handler}}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "test.Files", HandlerType: (*any)(nil), Methods: methods}, struct{}{})
	return server
}

func TestTheMessagesOfWaitingCallsStayWithinTheBudget(t *testing.T) {
	const calls, fitting = 12, 5 // of 3 MiB, in one client's 16
	rig := limittest.FromConfig(t, parse(t, "{policies: {p: {rate: 99/10s, key: global, wait: 1m}}, default: p}"))
	c := connect(t, uploadServer(rig.Engine))
	ended := make(chan codes.Code, calls+1)
	upload := func(size int) {
		ended <- status.Code(c.Invoke(t.Context(), uploadMethod, wrapperspb.Bytes(make([]byte, size)), &emptypb.Empty{}))
	}
	for range 2 { // the second round finds the memory free again
		rig.Exhaust(core.Subject{}, "p")
		for range calls {
			go upload(3 << 20)
		}
		for range calls - fitting {
			assert.Equal(t, codes.ResourceExhausted, <-ended)
		}
		go upload(100)
		require.NoError(t, rig.Clock.BlockUntilContext(t.Context(), fitting+1))
		rig.Clock.Advance(10 * time.Second)
		for range fitting + 1 {
			assert.Equal(t, codes.OK, <-ended)
		}
	}
}
