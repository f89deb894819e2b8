// Custom-algorithm adds the classic elastic expiry, in Go and Lua, and shows why
// it is not built in.
package main

import (
	_ "embed"
	"fmt"
	"net/http"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

//go:embed limits.yaml
var limits []byte

const hint = `At half the allowed rate, /classic blocks from the 21st request on:
  for i in $(seq 25); do curl -s -o /dev/null -o /dev/null -w '%%{http_code} ' %[1]s/classic %[1]s/elastic; echo; sleep 1; done`

func main() { demo.Main(run) }

func run() error {
	cfg, err := config.Parse("limits.yaml", limits, config.WithAlgorithm(classic))
	if err != nil {
		return err
	}
	return demo.Run(cfg, routes, hint)
}

func routes(engine *core.Engine) (http.Handler, error) {
	return ratelimit.HTTP(engine)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })), nil
}
