package ratelimit_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/limittest"
	ratelimit "github.com/ratelimit/ratelimit/grpc"
)

const ping, me = "/test.Public/Ping", "/test.API/Me"

func serve(t *testing.T, file string, handle handlerFunc) (client, *limittest.Rig) {
	rig := limittest.FromConfig(t, parse(t, file))
	return connect(t, newServer(handle, interceptors(rig.Engine)...)), rig
}

func onSystemClock(t *testing.T, cfg core.Config) *core.Engine {
	engine, err := core.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, engine.Close()) })
	return engine
}

func TestARejection(t *testing.T) {
	bothKinds(t, func(t *testing.T, suffix string) {
		c, rig := serve(t, "{policies: {open: 1/15s, secret: {rate: 1/20s, hidden: true}}, default: [open, secret]}", succeed)
		require.Equal(t, codes.OK, c.code(t.Context(), ping+suffix))
		rig.Clock.Advance(1500 * time.Microsecond)
		s, trailer := c.call(t.Context(), ping+suffix)
		assert.Equal(t, codes.ResourceExhausted, s.Code())
		assert.Equal(t, "Too many requests. Try again in 20 s.", s.Message())
		assert.Equal(t, []string{"19999"}, trailer["grpc-retry-pushback-ms"])
		require.Len(t, s.Details(), 2)
		assert.Equal(t, 19_998_500*time.Microsecond, s.Details()[0].(*errdetails.RetryInfo).GetRetryDelay().AsDuration())
		assert.Equal(t, "open", s.Details()[1].(*errdetails.QuotaFailure).GetViolations()[0].GetSubject())
		assert.NotContains(t, fmt.Sprint(s.Details(), trailer), "secret")
	})
}

func TestABlockAndAnOutage(t *testing.T) {
	c, rig := serve(t, "{onStoreFailure: deny, default: 9/hour}", succeed)
	_, err := rig.Engine.Block(t.Context(), core.Override{Identity: "ann", For: 24 * time.Hour, Reason: "secret"})
	require.NoError(t, err)
	s, trailer := c.call(t.Context(), me, "test-user", "ann")
	assert.Equal(t, codes.ResourceExhausted, s.Code())
	assert.Contains(t, s.Message(), "This client is blocked.")
	assert.Equal(t, []string{"-1"}, trailer["grpc-retry-pushback-ms"], "no client should sleep for a day")
	assert.NotContains(t, fmt.Sprint(s.Message(), s.Details(), trailer), "secret")

	rig.FailStore()
	s, trailer = c.call(t.Context(), ping)
	assert.Equal(t, codes.Unavailable, s.Code())
	assert.Equal(t, []string{"1000"}, trailer["grpc-retry-pushback-ms"])
}

const retryPolicy = `{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 5, "initialBackoff": "0.001s", "maxBackoff": "0.001s",
	"backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`

// The first stage admits each attempt, and must send no header for it.
func TestAClientWithARetryPolicy(t *testing.T) {
	bothKinds(t, func(t *testing.T, suffix string) {
		cfg := parse(t, `
policies: {perIp: 99/hour, p: {rate: 1/500ms, key: identity, plans: {slow: 1/50s}}, big: {rate: 9/hour, key: identity, plans: {small: 1/hour}}}
default: [perIp, p, {use: big, cost: 2}]`)
		var attempts atomic.Int64
		cfg.Observer.Request = func(core.Outcome) { attempts.Add(1) }
		c := connect(t, newServer(succeed, interceptors(onSystemClock(t, cfg))...), grpc.WithDefaultServiceConfig(retryPolicy))
		try := func(ctx context.Context, plan string) (codes.Code, int64) {
			attempts.Store(0)
			return c.code(ctx, me+suffix, "test-user", plan+"user", "test-plan", plan), attempts.Load()
		}
		expect := func(ctx context.Context, plan string, code codes.Code, n int64) {
			t.Helper()
			gotCode, gotAttempts := try(ctx, plan)
			assert.Equal(t, code, gotCode)
			assert.Equal(t, n, gotAttempts)
		}
		expect(t.Context(), "", codes.OK, 1)
		expect(t.Context(), "", codes.OK, 2)
		expect(t.Context(), "small", codes.ResourceExhausted, 1) // it can never fit

		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		expect(ctx, "slow", codes.OK, 1)
		expect(ctx, "slow", codes.ResourceExhausted, 1) // nor before its deadline
	})
}

func TestASlotIsHeldToTheEndAndFreedByAPanic(t *testing.T) {
	bothKinds(t, func(t *testing.T, suffix string) {
		entered, finish := make(chan struct{}), make(chan struct{})
		c, _ := serve(t, "default: [{concurrent: 1}]", func(ctx context.Context) error {
			if first(ctx, "panic") != "" {
				close(entered)
				<-finish
				panic("as told")
			}
			return nil
		})
		var holder sync.WaitGroup
		holder.Go(func() { assert.Equal(t, codes.Internal, c.code(t.Context(), ping+suffix, "panic", "yes")) })
		<-entered
		assert.Equal(t, codes.ResourceExhausted, c.code(t.Context(), ping+suffix))
		close(finish)
		holder.Wait()
		assert.Equal(t, codes.OK, c.code(t.Context(), ping+suffix))
	})
}

func TestAClientThatLeavesGetsNoRefund(t *testing.T) {
	for name, leave := range map[string]func(context.Context) (context.Context, context.CancelFunc){
		"cancelled": context.WithCancel,
		"at its deadline": func(ctx context.Context) (context.Context, context.CancelFunc) {
			return context.WithTimeout(ctx, time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			engine := limittest.FromConfig(t, parse(t, "default: [{rate: 1/hour, countStatus: 200}]")).Engine
			ended := make(chan struct{}, 2)
			tellEnd := func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
				defer func() { ended <- struct{}{} }()
				return next(service, stream)
			}
			ctx, cancel := leave(t.Context())
			defer cancel()
			untilItLeaves := func(call context.Context) error {
				if _, hasDeadline := call.Deadline(); !hasDeadline {
					cancel()
				}
				<-call.Done()
				return status.FromContextError(call.Err()).Err()
			}
			c := connect(t, newServer(untilItLeaves, grpc.ChainStreamInterceptor(tellEnd, ratelimit.Stream(engine))))
			require.NotEqual(t, codes.OK, c.code(ctx, ping+"Stream"))
			select {
			case <-ended: // a refund would have been made by now
			case <-time.After(20 * time.Second):
				require.FailNow(t, "the call has not reached the server")
			}
			again, stop := context.WithTimeout(t.Context(), 10*time.Second)
			defer stop()
			assert.Equal(t, codes.ResourceExhausted, c.code(again, ping+"Stream"))
		})
	}
}

func TestWaiting(t *testing.T) {
	c := connect(t, newServer(succeed, interceptors(onSystemClock(t, parse(t, "default: [{rate: 1/100ms, wait: 5s}]")))...))
	began := time.Now()
	for range 3 {
		assert.Equal(t, codes.OK, c.code(t.Context(), ping))
	}
	assert.GreaterOrEqual(t, time.Since(began), 200*time.Millisecond, "two of them have waited")
}

func TestWhatAHandlerCanAsk(t *testing.T) {
	bothKinds(t, func(t *testing.T, suffix string) {
		rig := limittest.FromConfig(t, parse(t, "{trustedProxies: 127.0.0.1, policies: {own: 1/minute, soft: {rate: 1/hour, soft: true}}, default: soft}"))
		var overages atomic.Int64
		c := connect(t, newServer(func(ctx context.Context) error {
			ip := ratelimit.ClientIP(ctx, rig.Engine)
			assert.Equal(t, netip.MustParseAddr("198.51.100.7"), ip)
			overages.Add(int64(len(ratelimit.Overage(ctx))))
			d, err := rig.Engine.Take(ctx, core.Subject{IP: ip}, "own")
			if err != nil || d.Allowed() {
				return err
			}
			return ratelimit.Reject(ctx, d)
		}, interceptors(rig.Engine)...))
		require.Equal(t, codes.OK, c.code(t.Context(), ping+suffix, "x-forwarded-for", "198.51.100.7"))
		s, trailer := c.call(t.Context(), ping+suffix, "x-forwarded-for", "198.51.100.7")
		assert.Equal(t, codes.ResourceExhausted, s.Code())
		assert.Equal(t, []string{`"own";r=0;t=60`}, trailer["ratelimit"])
		assert.Equal(t, suffix == "Stream", trailer["grpc-retry-pushback-ms"][0] == "-1", "a retry would send a stream's messages again")
		assert.EqualValues(t, 1, overages.Load())
	})
}

// grpc-gateway reaches its server in this way, and names the client in the metadata.
func TestAProxyInThisProcess(t *testing.T) {
	for trusted, second := range map[string]codes.Code{"[]": codes.ResourceExhausted, "unix": codes.OK} {
		engine := limittest.FromConfig(t, parse(t, "{default: 1/hour, trustedProxies: "+trusted+"}")).Engine
		server, listener := newServer(succeed, interceptors(engine)...), bufconn.Listen(1<<16)
		go func() { _ = server.Serve(listener) }() // it ends with the test
		c := connect(t, server, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
		assert.Equal(t, codes.OK, c.code(t.Context(), ping, "x-forwarded-for", "198.51.100.1"))
		assert.Equal(t, codes.ResourceExhausted, c.code(t.Context(), ping, "x-forwarded-for", "192.0.2.99, 198.51.100.1"))
		assert.Equal(t, second, c.code(t.Context(), ping, "x-forwarded-for", "198.51.100.2"))
	}
}

func TestTheAuthorityIsTheHost(t *testing.T) {
	server := newServer(succeed, interceptors(limittest.FromConfig(t, parse(t, "default: [{rate: 1/hour, key: host}]")).Engine)...)
	for i, host := range []string{"a.example", "b.example", "A.example:443"} {
		assert.Equal(t, i < 2, connect(t, server, grpc.WithAuthority(host)).code(t.Context(), ping) == codes.OK, host)
	}
}

func TestMadeUpMethodsAreOneEndpoint(t *testing.T) {
	engine := limittest.FromConfig(t, parse(t, "{default: [{rate: 1/hour, key: [ip, endpoint]}], routes: {/far.Away/*: off}}")).Engine
	proxy := grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error { return status.Error(codes.NotFound, "") })
	c := connect(t, newServer(succeed, append(interceptors(engine), proxy)...))
	assert.Equal(t, codes.NotFound, c.code(t.Context(), "/made.Up/One"))
	assert.Equal(t, codes.ResourceExhausted, c.code(t.Context(), "/made.Up/Two"))
	assert.Equal(t, codes.NotFound, c.code(t.Context(), "/far.Away/One"), "rules still match their names")
	assert.Equal(t, codes.OK, c.code(t.Context(), ping))
}

func TestAPanicInIdentifyIsInternal(t *testing.T) {
	engine := limittest.FromConfig(t, parse(t, "default: [{rate: 1/hour, key: identity}]")).Engine
	afterAuth := ratelimit.UnaryAfterAuth(engine, func(context.Context) core.Identity { panic("secret") })
	s, _ := connect(t, newServer(succeed, grpc.UnaryInterceptor(afterAuth))).call(t.Context(), me)
	assert.Equal(t, codes.Internal, s.Code())
	assert.NotContains(t, s.Message(), "secret")
}

func TestVerify(t *testing.T) {
	build := func() (*core.Engine, *grpc.Server) {
		engine := limittest.FromConfig(t, parse(t, "routes: {POST /test.Public/Ping: 1/hour, /test.Admin/*: 1/hour, GET /items: 1/hour}")).Engine
		return engine, newServer(succeed, interceptors(engine)...)
	}
	var mistakes core.Mistakes
	require.ErrorAs(t, ratelimit.Verify(build()), &mistakes)
	assert.Len(t, mistakes, 1)
	assert.ErrorContains(t, mistakes, "/items")
	assert.NotContains(t, mistakes.Error(), "Include")

	engine, server := build()
	httpRoutes := []string{"GET /items"}
	require.ErrorContains(t, adapter.Verify(engine, httpRoutes), "call Include after registering the services")
	ratelimit.Include(engine, server)
	assert.NoError(t, adapter.Verify(engine, httpRoutes))
}

func TestAChainOfOneOrTwoChargesOnce(t *testing.T) {
	for _, length := range []int{1, 2} {
		engine := limittest.FromConfig(t, parse(t, "default: [{rate: 9/hour, settle: true}]")).Engine
		var chain []grpc.UnaryServerInterceptor
		for range length {
			chain = append(chain, ratelimit.Unary(engine))
		}
		settle := func(ctx context.Context) error { return ratelimit.Settle(ctx, 3) }
		c := connect(t, newServer(settle, grpc.ChainUnaryInterceptor(chain...), grpc.StreamInterceptor(ratelimit.Stream(engine))))
		for _, want := range []string{"r=8", "r=5"} {
			s, trailer := c.call(t.Context(), ping)
			require.NoError(t, s.Err())
			assert.Equal(t, []string{`"9/hour";` + want + ";t=3600"}, trailer["ratelimit"])
		}
	}
}

func TestEachKindOfRequestNeedsItsOwnStages(t *testing.T) {
	engine := limittest.FromConfig(t, parse(t, "{default: [{rate: 1/hour, key: identity}], routes: {/test.Admin/LogsStream: 9/hour}}")).Engine
	unary := grpc.ChainUnaryInterceptor(ratelimit.Unary(engine), ratelimit.UnaryAfterAuth(engine, identify))
	assert.ErrorContains(t, ratelimit.Verify(engine, newServer(succeed, unary)), "mount the interceptor for gRPC streams")

	server := newServer(succeed, unary, grpc.StreamInterceptor(ratelimit.Stream(engine)))
	assert.ErrorContains(t, ratelimit.Verify(engine, server), "gRPC streams have no after-auth middleware")
	c := connect(t, server)
	assert.Equal(t, codes.OK, c.code(t.Context(), me+"Stream", "test-user", "ann"))
	assert.Equal(t, codes.ResourceExhausted, c.code(t.Context(), me+"Stream", "test-user", "bob"), "it counts by address")

	ratelimit.StreamAfterAuth(engine, identify)
	require.NoError(t, ratelimit.Verify(engine, server))
	adapter.BeforeAuth(engine)
	assert.ErrorContains(t, adapter.Verify(engine, []string{"GET /items"}), "HTTP requests have no after-auth middleware")
}

func TestCountStatusSeesTheClientsCode(t *testing.T) {
	c, _ := serve(t, "default: [{rate: 1/hour, countStatus: 504}]", func(context.Context) error { return context.DeadlineExceeded })
	assert.Equal(t, codes.DeadlineExceeded, c.code(t.Context(), ping))
	assert.Equal(t, codes.ResourceExhausted, c.code(t.Context(), ping))
}
