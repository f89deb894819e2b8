package prommetrics_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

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
	assertHas(t, text,
		`ratelimit_decisions_total{outcome="allowed",policy="tight",route="GET /users/{id}"} 2`,
		`ratelimit_decisions_total{outcome="rejected",policy="tight",route="GET /users/{id}"} 1`,
		`ratelimit_decisions_total{outcome="failed_open",policy="tight",route="GET /users/{id}"} 1`,
		`ratelimit_decisions_total{outcome="uncharged",policy="loose",route="GET /users/{id}"} 1`,
		`ratelimit_decisions_total{outcome="shadow_rejected",policy="trial",route="GET /users/{id}"} 2`,
		`ratelimit_local_decisions_total{policy="loose"} 1`,
		`ratelimit_store_duration_seconds_count 4`,
		`ratelimit_store_up 0`,
	)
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
	assert.Equal(t, 2, strings.Count(text, `ratelimit_decisions_total{outcome="allowed"`), text)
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

func assertHas(t *testing.T, text string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		assert.Contains(t, text, "\n"+line+"\n")
	}
}

const everything = `
policies:
  perIp: {rate: 9/minute}
  login: {rate: 1/minute, key: identity, ban: 1h}
  streams: {concurrent: 1, key: global}
routes: {/login: [perIp, login], /free: off}`

func TestZerosFromTheStart(t *testing.T) {
	cfg, metrics := observed(t, everything)
	assertHas(t, scrape(metrics.Collector(limittest.FromConfig(t, cfg).Engine)),
		`ratelimit_requests_total{outcome="unavailable"} 0`, `ratelimit_requests_total{outcome="failed_open"} 0`,
		`ratelimit_decisions_total{outcome="rejected",policy="login",route="/login"} 0`, `ratelimit_local_decisions_total{policy="perIp"} 0`,
		`ratelimit_bans_total{policy="login"} 0`, `ratelimit_slots{policy="streams"} 0`, `ratelimit_waiters 0`, `ratelimit_backlog 0`,
		`ratelimit_failed_reloads_total 0`, `ratelimit_store_up 1`)
}

func TestRequestsSlotsWaitersBansAndReloads(t *testing.T) {
	cfg, metrics := observed(t, everything)
	engine := limittest.FromConfig(t, cfg).Engine
	ann := func(*http.Request) core.Identity { return core.Identity{ID: "ann"} }
	h := refadapter.Wrap(adapter.BeforeAuth(engine), nil, nil, refadapter.Wrap(adapter.AfterAuth(engine, true), nil, ann, http.NotFoundHandler()))
	for _, path := range []string{"/login", "/login", "/login", "/free"} {
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, http.NoBody))
	}
	require.Error(t, engine.Reload(core.Config{Default: core.Use("nonsense")}))
	held, err := engine.Take(t.Context(), core.Subject{}, "streams")
	require.NoError(t, err)
	next := make(chan core.Decision)
	go func() {
		d, _ := engine.Wait(t.Context(), core.Subject{}, "streams")
		next <- d
	}()
	collector := metrics.Collector(engine)
	require.Eventually(t, func() bool { return strings.Contains(scrape(collector), "ratelimit_waiters 1") }, 20*time.Second, time.Millisecond)
	assertHas(t, scrape(collector), `ratelimit_requests_total{outcome="allowed"} 1`, `ratelimit_requests_total{outcome="rejected"} 2`,
		`ratelimit_bans_total{policy="login"} 1`, `ratelimit_slots{policy="streams"} 1`, `ratelimit_failed_reloads_total 1`)

	held.Release(t.Context())
	(<-next).Release(t.Context())
	assertHas(t, scrape(collector), `ratelimit_slots{policy="streams"} 0`, `ratelimit_waiters 0`)
}

func TestTheRatesOfTakeAreBounded(t *testing.T) {
	cfg, metrics := observed(t, "policies: {named: 5/hour}")
	engine := limittest.FromConfig(t, cfg).Engine
	for i := range 3000 {
		_, err := engine.Take(t.Context(), core.Subject{}, fmt.Sprint(i+1, "/hour"))
		require.NoError(t, err)
	}
	_, _ = engine.Take(t.Context(), core.Subject{}, "named")
	text := scrape(metrics.Collector(engine))
	assert.Equal(t, 22, strings.Count(text, `ratelimit_decisions_total{outcome="allowed"`))
	assertHas(t, text, `ratelimit_decisions_total{outcome="allowed",policy="other rates",route=""} 2980`,
		`ratelimit_decisions_total{outcome="allowed",policy="named",route=""} 1`)
}

func TestTwoEnginesInOneRegistry(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for _, name := range []string{"api", "login"} {
		metrics := prommetrics.New(prommetrics.WithName(name))
		registry.MustRegister(metrics.Collector(limittest.FromConfig(t, core.Config{Default: core.Use("1/hour"), Observer: metrics.Observer()}).Engine))
	}
	assertHas(t, scrape(registry), `ratelimit_store_up{engine="api"} 1`, `ratelimit_store_up{engine="login"} 1`)
}

func TestTheAlertsGoByMetricsThatExist(t *testing.T) {
	alerts, err := os.ReadFile("alerts.yaml")
	require.NoError(t, err)
	cfg, metrics := observed(t, everything)
	engine, err := core.New(cfg)
	require.NoError(t, err)
	text := scrape(metrics.Collector(engine))
	for _, name := range regexp.MustCompile(`ratelimit_\w+`).FindAllString(string(alerts), -1) {
		assert.Contains(t, text, "# TYPE "+name+" ")
	}
}
