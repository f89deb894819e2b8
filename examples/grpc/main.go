// Grpc serves Gin and gRPC from one engine, so a customer's calls on both spend one quota.
// gRPC's own health service stands in for yours.
package main

import (
	"context"
	_ "embed"
	"flag"
	"net"
	"net/http"
	"strings"

	"github.com/gin-gonic/gin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
	ongin "github.com/ratelimit/ratelimit/gin"
	ongrpc "github.com/ratelimit/ratelimit/grpc"
)

//go:embed limits.yaml
var limits []byte

var grpcAddr = flag.String("grpc", "127.0.0.1:9090", "the address to listen on for gRPC")

func main() { demo.Main(run) }

func run() error {
	cfg, err := config.Parse("limits.yaml", limits)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", *grpcAddr)
	if err != nil {
		return err
	}
	return demo.Run(cfg, func(engine *core.Engine) (http.Handler, error) {
		server := grpcServer(engine)
		go server.Serve(listener) //nolint:errcheck // it ends with the program
		return httpServer(engine)
	}, `curl -i -H 'Authorization: Bearer ann' %[1]s/items
grpcurl -v -plaintext -H 'Authorization: Bearer ann' `+listener.Addr().String()+` grpc.health.v1.Health/Check`)
}

// identify stands in for real authentication: the bearer token is the customer's name.
func identify(authorization string) core.Identity {
	return core.Identity{ID: strings.TrimPrefix(authorization, "Bearer ")}
}

func grpcServer(engine *core.Engine) *grpc.Server {
	fromMetadata := func(ctx context.Context) core.Identity {
		return identify(strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ""))
	}
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(ongrpc.Unary(engine), ongrpc.UnaryAfterAuth(engine, fromMetadata)),
		grpc.ChainStreamInterceptor(ongrpc.Stream(engine), ongrpc.StreamAfterAuth(engine, fromMetadata), limitMessages(engine, fromMetadata)))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	reflection.Register(server)
	ongrpc.Include(engine, server)
	return server
}

// httpServer comes second, as its Verify checks the rules against both.
func httpServer(engine *core.Engine) (http.Handler, error) {
	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.Use(ongin.Gin(engine), ongin.GinAfterAuth(engine, func(c *gin.Context) core.Identity { return identify(c.GetHeader("Authorization")) }))
	r.GET("/items", func(c *gin.Context) { c.JSON(http.StatusOK, []string{"one", "two"}) })
	return r, ongin.Verify(engine, r)
}
