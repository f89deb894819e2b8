package ratelimit_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/limittest"
	ratelimit "github.com/ratelimit/ratelimit/grpc"
)

// lengthService answers with the length of the name that it is asked for.
type lengthService struct {
	grpc_health_v1.UnimplementedHealthServer
}

type (
	request  = grpc_health_v1.HealthCheckRequest
	response = grpc_health_v1.HealthCheckResponse
)

func (lengthService) Check(_ context.Context, r *request) (*response, error) {
	return &response{Status: grpc_health_v1.HealthCheckResponse_ServingStatus(len(r.GetService()))}, nil
}

func (s lengthService) Watch(r *request, stream grpc_health_v1.Health_WatchServer) error {
	answer, _ := s.Check(stream.Context(), r)
	return stream.Send(answer)
}

func TestTheMessagesOfWaitingCallsStayWithinTheBudget(t *testing.T) {
	const calls, fitting = 12, 5 // of 3 MiB, in one client's 16
	for _, method := range []string{"Check", "Watch"} {
		for _, stage := range []string{"before-auth", "after-auth"} {
			rig := limittest.FromConfig(t, parse(t, "{policies: {p: {rate: 99/10s, key: global, wait: 1m, stage: "+stage+"}}, default: p}"))
			server := grpc.NewServer(
				grpc.ChainUnaryInterceptor(ratelimit.Unary(rig.Engine), ratelimit.UnaryAfterAuth(rig.Engine, identify)),
				grpc.ChainStreamInterceptor(ratelimit.Stream(rig.Engine), ratelimit.StreamAfterAuth(rig.Engine, identify)))
			grpc_health_v1.RegisterHealthServer(server, lengthService{})
			c := connect(t, server)

			ended := make(chan codes.Code, calls+1)
			upload := func(size int) {
				var answer response
				err := c.Invoke(t.Context(), "/grpc.health.v1.Health/"+method, &request{Service: strings.Repeat("a", size)}, &answer)
				assert.True(t, err != nil || int(answer.GetStatus()) == size, "the handler gets the message")
				ended <- status.Code(err)
			}
			for range 2 { // the second round finds the memory free again
				rig.Exhaust(core.Subject{}, "p")
				for range calls {
					go upload(3 << 20)
				}
				for range calls - fitting {
					assert.Equal(t, codes.ResourceExhausted, <-ended, method)
				}
				go upload(100)
				require.NoError(t, rig.Clock.BlockUntilContext(t.Context(), fitting+1))
				rig.Clock.Advance(10 * time.Second)
				for range fitting + 1 {
					assert.Equal(t, codes.OK, <-ended, method)
				}
			}
		}
	}
}

func TestAStreamOfAnUnregisteredTypeWaitsUnread(t *testing.T) {
	c, rig := serve(t, "{policies: {p: {rate: 1/10s, key: global, wait: 1m}}, default: p}", succeed)
	rig.Exhaust(core.Subject{}, "p")
	ended := make(chan codes.Code)
	go func() { ended <- c.code(t.Context(), ping+"Stream") }()
	require.NoError(t, rig.Clock.BlockUntilContext(t.Context(), 1))
	rig.Clock.Advance(10 * time.Second)
	assert.Equal(t, codes.OK, <-ended)
}
