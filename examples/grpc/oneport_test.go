package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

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
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/limittest"
	onEcho "github.com/ratelimit/ratelimit/echo"
	onEcho5 "github.com/ratelimit/ratelimit/echo/echo5"
	onGin "github.com/ratelimit/ratelimit/gin"
	onHTTP "github.com/ratelimit/ratelimit/nethttp"
)

// This file tests a gRPC server without interceptors, behind each HTTP middleware.

var inFrontOfGRPC = map[string]func(*testing.T, *core.Engine, http.Handler) http.Handler{
	"net/http": func(_ *testing.T, engine *core.Engine, server http.Handler) http.Handler {
		return onHTTP.HTTP(engine)(server)
	},
	"net/http with a body of its own": func(_ *testing.T, engine *core.Engine, server http.Handler) http.Handler {
		body := func(w http.ResponseWriter, _ *http.Request, d core.Decision) { http.Error(w, "slow down", d.Status()) }
		return onHTTP.HTTP(engine, onHTTP.WithBody(body))(server)
	},
	"a reverse proxy": func(t *testing.T, engine *core.Engine, server http.Handler) http.Handler {
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: serveHTTP2(t, server)})
		proxy.Transport = &http.Transport{Protocols: plainHTTP2()}
		return onHTTP.HTTP(engine)(proxy)
	},
	"Gin": func(_ *testing.T, engine *core.Engine, server http.Handler) http.Handler {
		gin.SetMode(gin.ReleaseMode)
		r := gin.New()
		r.POST("/*method", onGin.Gin(engine), gin.WrapH(server))
		return r
	},
	"Gin's NoRoute, which sends every call as a 404": func(_ *testing.T, engine *core.Engine, server http.Handler) http.Handler {
		gin.SetMode(gin.ReleaseMode)
		r := gin.New()
		r.NoRoute(onGin.Gin(engine), gin.WrapH(server))
		return r
	},
	"Echo v4": func(_ *testing.T, engine *core.Engine, server http.Handler) http.Handler {
		e := echo.New()
		e.POST("/*", echo.WrapHandler(server), onEcho.Echo(engine))
		return e
	},
	"Echo v5": func(_ *testing.T, engine *core.Engine, server http.Handler) http.Handler {
		e := echo5.New()
		e.POST("/*", echo5.WrapHandler(server), onEcho5.Echo(engine))
		return e
	},
}

func plainHTTP2() *http.Protocols {
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	return protocols
}

func serveHTTP2(t *testing.T, h http.Handler) (addr string) {
	server := httptest.NewUnstartedServer(h)
	server.Config.Protocols = plainHTTP2()
	server.Start()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// loginServer takes the name of the service that is asked for as a password. Only "" is right.
func loginServer() *grpc.Server {
	server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if req.(*grpc_health_v1.HealthCheckRequest).GetService() != "" {
			return nil, status.Error(codes.Unauthenticated, "wrong password")
		}
		return next(ctx, req)
	}))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	return server
}

func dial(t *testing.T, addr string, opts ...grpc.DialOption) grpc_health_v1.HealthClient {
	conn, err := grpc.NewClient("passthrough:///"+addr, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	return grpc_health_v1.NewHealthClient(conn)
}

func TestLoginsOnOnePort(t *testing.T) {
	for name, mount := range inFrontOfGRPC {
		t.Run(name, func(t *testing.T) {
			rig := limittest.FromConfig(t, parse(t, "{onStoreFailure: deny, default: [{rate: 3/hour, countStatus: 401}]}"))
			client := dial(t, serveHTTP2(t, mount(t, rig.Engine, loginServer())))
			var trailer metadata.MD
			logIn := func(password string, times int) map[codes.Code]int {
				answers := map[codes.Code]int{}
				for range times {
					_, err := client.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: password}, grpc.Trailer(&trailer))
					answers[status.Code(err)]++
				}
				return answers
			}
			assert.Equal(t, map[codes.Code]int{codes.OK: 10}, logIn("", 10))
			assert.Equal(t, map[codes.Code]int{codes.Unauthenticated: 3, codes.ResourceExhausted: 47}, logIn("wrong", 50))
			assert.Equal(t, []string{`"3/hour";r=0;t=3600`}, trailer["ratelimit"])
			assert.Equal(t, []string{"-1"}, trailer["grpc-retry-pushback-ms"])
			rig.FailStore()
			assert.Equal(t, map[codes.Code]int{codes.Unavailable: 1}, logIn("", 1))
		})
	}
}

const retryPolicy = `{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 5, "initialBackoff": "0.001s", "maxBackoff": "0.001s",
	"backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`

func TestARetryPolicyOnOnePort(t *testing.T) {
	for rate, want := range map[string]struct {
		code     codes.Code
		attempts int64
	}{
		"1/500ms": {codes.OK, 2},
		"1/50s":   {codes.ResourceExhausted, 1}, // that is past the deadline
	} {
		cfg := parse(t, "default: "+rate)
		var attempts atomic.Int64
		cfg.Observer.Decision = func(core.Event) { attempts.Add(1) }
		engine, err := core.New(cfg)
		require.NoError(t, err)
		client := dial(t, serveHTTP2(t, onHTTP.HTTP(engine)(loginServer())), grpc.WithDefaultServiceConfig(retryPolicy))
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		for range 2 {
			attempts.Store(0)
			_, err = client.Check(ctx, &grpc_health_v1.HealthCheckRequest{})
		}
		cancel()
		assert.Equal(t, want.code, status.Code(err), rate)
		assert.Equal(t, want.attempts, attempts.Load(), rate)
	}
}
