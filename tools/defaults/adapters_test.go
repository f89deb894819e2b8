package defaults

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit/core"
	onEcho "github.com/ratelimit/ratelimit/echo"
	onEcho5 "github.com/ratelimit/ratelimit/echo/echo5"
	onGin "github.com/ratelimit/ratelimit/gin"
	onGRPC "github.com/ratelimit/ratelimit/grpc"
	onHTTP "github.com/ratelimit/ratelimit/nethttp"
)

// Each handler here asks all that it can, and then rejects with a 503. So the first request
// gets that, and the second the middleware's 429.

var (
	unavailable = core.Decision{Outcome: core.Unavailable}
	bothAnswers = []int{http.StatusServiceUnavailable, http.StatusTooManyRequests}
)

func twice(h http.Handler) (statuses []int) {
	for range 2 {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", http.NoBody))
		statuses = append(statuses, w.Code)
	}
	return statuses
}

func anonymous[Request any](Request) core.Identity { return core.Identity{} }

func TestGin(t *testing.T) {
	gin.SetMode(gin.ReleaseMode)
	for name, mount := range map[string]func(*core.Engine) gin.HandlerFunc{
		"Gin":          func(e *core.Engine) gin.HandlerFunc { return onGin.Gin(e) },
		"GinAfterAuth": func(e *core.Engine) gin.HandlerFunc { return onGin.GinAfterAuth(e, anonymous) },
		"only a Limit": func(e *core.Engine) gin.HandlerFunc { return onGin.Limit(e, "1/day") },
		"wrapped": func(e *core.Engine) gin.HandlerFunc {
			limit := onGin.Gin(e)
			return func(c *gin.Context) { limit(c) }
		},
	} {
		engine, r := core.MustRate("1/hour"), gin.New()
		r.GET("/", mount(engine), func(c *gin.Context) {
			assert.True(t, onGin.ClientIP(engine, c).IsValid())
			assert.Empty(t, onGin.Overage(c))
			assert.ErrorContains(t, onGin.Settle(c, 1), "nothing to settle")
			onGin.Reject(c, unavailable)
		})
		require.NoError(t, onGin.Verify(engine, r), name)
		assert.Equal(t, bothAnswers, twice(r), name)
	}

	forgotten := gin.New()
	forgotten.GET("/", func(*gin.Context) {})
	assert.NoError(t, onGin.Verify(core.MustRate("1/hour"), forgotten), "it warns")
}

func TestEcho4(t *testing.T) {
	engine, e := core.MustRate("1/hour"), echo.New()
	e.GET("/", func(c echo.Context) error {
		assert.True(t, onEcho.ClientIP(engine, c).IsValid())
		assert.Empty(t, onEcho.Overage(c))
		assert.ErrorContains(t, onEcho.Settle(c, 1), "nothing to settle")
		return onEcho.Reject(c, unavailable)
	}, onEcho.Echo(engine), onEcho.EchoAfterAuth(engine, anonymous), onEcho.Limit(engine, "1/day"))
	require.NoError(t, onEcho.Verify(engine, e))
	assert.Equal(t, bothAnswers, twice(e))
}

func TestEcho5(t *testing.T) {
	engine, e := core.MustRate("1/hour"), echo5.New()
	e.GET("/", func(c *echo5.Context) error {
		assert.True(t, onEcho5.ClientIP(engine, c).IsValid())
		assert.Empty(t, onEcho5.Overage(c))
		assert.ErrorContains(t, onEcho5.Settle(c, 1), "nothing to settle")
		return onEcho5.Reject(c, unavailable)
	}, onEcho5.Echo(engine), onEcho5.EchoAfterAuth(engine, anonymous), onEcho5.Limit(engine, "1/day"))
	require.NoError(t, onEcho5.Verify(engine, e))
	assert.Equal(t, bothAnswers, twice(e))
}

func TestNetHTTP(t *testing.T) {
	engine, mux := core.MustRate("1/hour"), http.NewServeMux()
	mux.Handle("/", onHTTP.Limit(engine, "1/day")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.True(t, onHTTP.ClientIP(engine, r).IsValid())
		assert.Empty(t, onHTTP.Overage(r))
		assert.ErrorContains(t, onHTTP.Settle(r, 1), "nothing to settle")
		onHTTP.Reject(w, r, unavailable)
	})))
	handler := onHTTP.HTTP(engine)(onHTTP.HTTPAfterAuth(engine, anonymous)(mux))
	require.NoError(t, onHTTP.Verify(engine, mux))
	assert.Equal(t, bothAnswers, twice(handler))
}

func TestTransport(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	client := http.Client{Transport: onHTTP.Transport(core.MustRate("1/hour"), nil, "1/hour")}
	r, err := http.NewRequestWithContext(onHTTP.WithSubject(t.Context(), core.Subject{}), http.MethodGet, server.URL, http.NoBody)
	require.NoError(t, err)
	res, err := client.Do(r)
	require.NoError(t, err)
	require.NoError(t, res.Body.Close())
	assert.Equal(t, http.StatusNotFound, res.StatusCode)
}

func TestGRPC(t *testing.T) {
	engine := core.MustRate("1/hour")
	handler := func(ctx context.Context, _ any, _ *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
		assert.True(t, onGRPC.ClientIP(ctx, engine).IsValid())
		assert.Empty(t, onGRPC.Overage(ctx))
		assert.ErrorContains(t, onGRPC.Settle(ctx, 1), "nothing to settle")
		return nil, onGRPC.Reject(ctx, unavailable)
	}
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(onGRPC.Unary(engine), onGRPC.UnaryAfterAuth(engine, anonymous), handler),
		grpc.ChainStreamInterceptor(onGRPC.Stream(engine), onGRPC.StreamAfterAuth(engine, anonymous)))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	require.NoError(t, onGRPC.Verify(engine, server))

	listener := httptest.NewUnstartedServer(nil).Listener
	go func() { _ = server.Serve(listener) }() // it ends with the test
	defer server.Stop()
	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer func() { require.NoError(t, conn.Close()) }()
	client := grpc_health_v1.NewHealthClient(conn)

	assert.Equal(t, codes.Unavailable, status.Code(errorOf(client.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{}))))
	stream, err := client.Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	require.NoError(t, err)
	assert.Equal(t, codes.ResourceExhausted, status.Code(errorOf(stream.Recv())))
}
