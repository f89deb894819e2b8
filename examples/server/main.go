// Server is one small service on Gin, Echo or net/http, limited by limits.yaml.
package main

import (
	_ "embed"
	"flag"
	"fmt"
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

//go:embed limits.yaml
var builtInLimits []byte

const hint = `Watch the quota count down, and then the 429:
  for i in $(seq 11); do curl -si %[1]s/ping | grep -iE '^(HTTP|RateLimit:|Retry-After)'; done

Also try:
  curl -i -d password=wrong %[1]s/login
  curl -i -H 'Authorization: Bearer alice' %[1]s/api/me

See who is limited, and block or raise them:
  %[1]s/admin/`

// frameworks builds the same routes on each. The error is that of Verify.
var frameworks = map[string]func(*core.Engine) (http.Handler, error){
	"gin":     onGin,
	"echo":    onEcho,
	"nethttp": onNetHTTP,
}

var (
	framework = flag.String("framework", "gin", "gin, echo or nethttp")
	file      = flag.String("config", "", "a policy file, reloaded when it changes (default: the limits.yaml built in)")
)

func main() { demo.Main(run) }

func run() error {
	build := frameworks[*framework]
	if build == nil {
		return fmt.Errorf("unknown framework %q; use gin, echo or nethttp", *framework)
	}

	cfg, err := demo.Load(*file, builtInLimits)
	if err != nil {
		return err
	}
	engine, err := core.New(cfg)
	if err != nil {
		return err
	}
	defer engine.Close()
	if *file != "" {
		stop, err := config.Watch(engine, *file)
		if err != nil {
			return err
		}
		defer stop()
	}

	handler, err := build(engine)
	if err != nil {
		return err
	}
	return demo.Serve(handler, hint+adminToken)
}

// identify stands in for real authentication: the bearer token is the user's
// name, and bob is on the pro plan.
func identify(r *http.Request) core.Identity {
	name, found := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	switch {
	case !found:
		return core.Identity{}
	case name == "bob":
		return core.Identity{ID: name, Plan: "pro"}
	default:
		return core.Identity{ID: name}
	}
}

func loginStatus(r *http.Request) int {
	if r.PostFormValue("password") != "secret" {
		return http.StatusUnauthorized
	}
	return http.StatusNoContent
}
