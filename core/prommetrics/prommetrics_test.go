package prommetrics_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/prommetrics"
)

func observed(t *testing.T, file string) (core.Config, *prommetrics.Metrics) {
	cfg, err := config.Parse("limits.yaml", []byte(file))
	require.NoError(t, err)
	metrics := prommetrics.New()
	cfg.Observer = metrics.Observer()
	return cfg, metrics
}

func scrape(c prometheus.Collector) string {
	registry, w := prometheus.NewPedanticRegistry(), httptest.NewRecorder()
	registry.MustRegister(c)
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", http.NoBody))
	return w.Body.String()
}

func send(engine *core.Engine, method, path string) {
	refadapter.Wrap(adapter.BeforeAuth(engine), nil, nil, http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(method, path, http.NoBody))
}

func TestOutcomesAndStoreState(t *testing.T) {
	cfg, metrics := observed(t, `
onStoreFailure: allow
policies: {tight: 2/minute, loose: {rate: 9/minute, onStoreFailure: local}, trial: {rate: 1/minute, shadow: true}}
routes: {"GET /users/{id}": [tight, loose, trial]}`)
	rig := limittest.FromConfig(t, cfg)
	for i := range 4 {
		if i == 3 {
			rig.FailStore()
		}
		send(rig.Engine, "GET", fmt.Sprint("/users/", i))
	}
	text := scrape(metrics.Collector(rig.Engine))
	for _, line := range []string{
		`ratelimit_decisions_total{outcome="allowed",policy="tight",route="GET /users/{id}"} 2`,
		`ratelimit_decisions_total{outcome="rejected",policy="tight",route="GET /users/{id}"} 1`,
		`ratelimit_decisions_total{outcome="failed_open",policy="tight",route="GET /users/{id}"} 1`,
		`ratelimit_decisions_total{outcome="uncharged",policy="loose",route="GET /users/{id}"} 1`,
		`ratelimit_decisions_total{outcome="shadow_rejected",policy="trial",route="GET /users/{id}"} 2`,
		`ratelimit_local_decisions_total{policy="loose"} 1`,
		`ratelimit_store_duration_seconds_count 4`,
		`ratelimit_store_up 0`,
	} {
		assert.Contains(t, text, line+"\n")
	}
	rig.RestoreStore()
	send(rig.Engine, "GET", "/users/1")
	assert.Contains(t, scrape(metrics.Collector(rig.Engine)), "ratelimit_store_up 1\n")
}

func TestNoClientAddsALabelValue(t *testing.T) {
	cfg, metrics := observed(t, `{store: {type: memory, maxKeys: 10}, default: {rate: 5/hour, key: "query:k"}, routes: {/files/*: default}}`)
	engine, err := core.New(cfg)
	require.NoError(t, err)
	for i := range 50 {
		send(engine, fmt.Sprint("M", i), fmt.Sprintf("/%d?k=a%[1]d", i))
		send(engine, fmt.Sprint("M", i), fmt.Sprintf("/files/%d?k=b%[1]d", i))
	}
	text := scrape(metrics.Collector(engine))
	assert.Equal(t, 2, strings.Count(text, "ratelimit_decisions_total{"), text)
	assert.Contains(t, text, "ratelimit_store_keys 10\n")
	assert.Contains(t, text, "ratelimit_store_evictions_total 90\n")
}

func TestSlotsAreCountedToo(t *testing.T) {
	cfg, metrics := observed(t, "{policies: {streams: {concurrent: 2, key: global}}, default: streams}")
	rig := limittest.FromConfig(t, cfg)
	rig.Exhaust(core.Subject{}, "streams")
	send(rig.Engine, "GET", "/")
	text := scrape(metrics.Collector(rig.Engine))
	assert.Contains(t, text, `ratelimit_decisions_total{outcome="allowed",policy="streams",route=""} 2`)
	assert.Contains(t, text, `ratelimit_decisions_total{outcome="rejected",policy="streams",route="unmatched"} 1`)
}
