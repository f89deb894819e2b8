// Package demo is what the example programs share that is not about rate limiting.
package demo

import (
	"context"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
)

var addr = flag.String("addr", "127.0.0.1:8080", "the address to listen on")

// Main parses the flags, runs an example and exits with its error.
func Main(run func() error) {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Serve serves until it is interrupted. It first prints the URL and then hint, in
// which %[1]s is that URL.
func Serve(handler http.Handler, hint string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		return fmt.Errorf("%w; choose another address with -addr", err)
	}
	fmt.Printf("Listening on %s\n\n"+hint+"\n", "http://"+listener.Addr().String())

	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Close()
	}
}

// Run starts an engine, builds an application on it, and serves that.
func Run(cfg core.Config, build func(*core.Engine) (http.Handler, error), hint string) error {
	engine, err := core.New(cfg)
	if err != nil {
		return err
	}
	defer engine.Close()
	handler, err := build(engine)
	if err != nil {
		return err
	}
	return Serve(handler, hint)
}

// Load reads the policy file at path, or without one the file that is built in.
func Load(path string, builtIn []byte) (core.Config, error) {
	if path == "" {
		return config.Parse("limits.yaml", builtIn)
	}
	return config.Load(path)
}
