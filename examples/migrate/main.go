// Migrate is one service before, during and after its move from an old limiter.
package main

import (
	"embed"
	"flag"
	"fmt"
	"net/http"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
	"github.com/ratelimit/ratelimit/legacy"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

//go:embed *.yaml
var files embed.FS

var step = flag.String("step", "during", "before, during or after")

const hint = "for i in 1 2 3 4; do curl -si -H 'User: ann' %[1]s/orders | grep -iE '^HTTP|RateLimit'; done"

func main() { demo.Main(run) }

func run() error {
	old := &oldLimiter{limit: 3}
	if *step == "before" {
		return demo.Serve(old.middleware(service()), hint)
	}
	limits, err := files.ReadFile(*step + ".yaml")
	if err != nil {
		return fmt.Errorf("unknown step %q; use before, during or after", *step)
	}
	// Once no list names the old limiter, this option and old.go can go.
	cfg, err := config.Parse(*step+".yaml", limits, config.WithLimiter("old", legacy.Adapt(old)))
	if err != nil {
		return err
	}
	return demo.Run(cfg, func(engine *core.Engine) (http.Handler, error) {
		// The header stands in for real authentication.
		identify := func(r *http.Request) core.Identity { return core.Identity{ID: r.Header.Get("User")} }
		mux := service()
		return ratelimit.HTTPAfterAuth(engine, identify)(mux), ratelimit.Verify(engine, mux)
	}, hint)
}

func service() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /orders", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "no orders") })
	mux.HandleFunc("GET /search", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "no results") })
	return mux
}
