// Gateway streams a model's answers on net/http and chi. It caps each customer's
// streams, and limits their tokens by plan and by model. The number of those is known
// only at the end.
package main

import (
	"context"
	_ "embed"
	"flag"
	"fmt"
	"iter"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

//go:embed limits.yaml
var limits []byte

var file = flag.String("config", "", "a policy file (default: the limits.yaml built in)")

// apiKeys stands in for real authentication.
var apiKeys = map[string]core.Identity{"demo-key": {ID: "ann"}, "pro-key": {ID: "bob", Plan: "pro"}}

var modelNames = []string{"small", "large"}

// model yields up to n tokens, until ctx ends.
type model func(ctx context.Context, n int) iter.Seq[string]

func main() { demo.Main(run) }

func run() error {
	cfg, err := demo.Load(*file, limits)
	if err != nil {
		return err
	}
	cfg.Observer.Threshold = func(e core.Event) {
		slog.Info("quota notice", slog.String("customer", e.Identity), slog.Int("percent", e.Percent), slog.Time("until", e.PeriodEnd))
	}
	return demo.Run(cfg, model(counting).routes, "Run this twice:\n  curl -Ni -H 'X-Api-Key: demo-key' -d model=small -d tokens=700 %[1]s/v1/complete")
}

func (m model) routes(engine *core.Engine) (http.Handler, error) {
	r := chi.NewRouter()
	r.Use(ratelimit.HTTP(engine))
	r.With(checkRequest, ratelimit.HTTPAfterAuth(engine, identify)).Post("/v1/complete", m.complete)

	var routes []string
	_ = chi.Walk(r, func(method, route string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		routes = append(routes, method+" "+route)
		return nil
	})
	return r, ratelimit.Verify(engine, r, routes...)
}

func (m model) complete(w http.ResponseWriter, r *http.Request) {
	var used int64
	// Deferred, so that a client that hangs up pays too.
	defer func() {
		if err := ratelimit.Settle(r, used); err != nil {
			slog.Warn("tokens were not settled", slog.Any("error", err))
		}
	}()
	for _, q := range ratelimit.Overage(r) {
		w.Header().Set("X-Overage-Tokens", strconv.FormatInt(q.Used-q.Limit, 10))
	}
	n, _ := strconv.Atoi(r.FormValue("tokens"))
	w.Header().Set("Content-Type", "text/event-stream")
	for token := range m(r.Context(), min(n, 10_000)) {
		used++
		fmt.Fprintf(w, "data: %s\n\n", token)
		if http.NewResponseController(w).Flush() != nil {
			return
		}
	}
}

func counting(ctx context.Context, n int) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := 0; i < n && ctx.Err() == nil && yield(strconv.Itoa(i+1)); i++ {
			time.Sleep(time.Millisecond)
		}
	}
}

func identify(r *http.Request) core.Identity {
	customer := apiKeys[r.Header.Get("X-Api-Key")]
	customer.Attrs = map[string]string{"model": r.FormValue("model")}
	return customer
}

// checkRequest also refuses an unknown model, or each made-up name would get a fresh quota.
func checkRequest(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case apiKeys[r.Header.Get("X-Api-Key")].ID == "":
			http.Error(w, "unknown API key", http.StatusUnauthorized)
		case !slices.Contains(modelNames, r.FormValue("model")):
			http.Error(w, "unknown model; use small or large", http.StatusBadRequest)
		default:
			next.ServeHTTP(w, r)
		}
	})
}
