package defaults

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/admin"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/kvstore"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/otelmetrics"
	"github.com/ratelimit/ratelimit/core/pgstore"
	"github.com/ratelimit/ratelimit/core/prommetrics"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/core/store"
	"github.com/ratelimit/ratelimit/legacy"
	onHTTP "github.com/ratelimit/ratelimit/nethttp"
)

func start(t *testing.T, cfg core.Config) *core.Engine {
	engine, err := core.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, engine.Close()) })
	return engine
}

func oneAnHour() core.Config {
	return core.Config{Policies: map[string]core.Policy{"p": {Rate: "1/hour", Key: []string{"identity"}}}}
}

// errorOf drops a call's other result.
func errorOf[T any](_ T, err error) error { return err }

func TestTheEnginesMethods(t *testing.T) {
	engine, ctx, nobody := start(t, oneAnHour()), t.Context(), core.Subject{}
	require.NoError(t, engine.Ping(ctx))
	require.NoError(t, engine.Reload(oneAnHour()))
	assert.NotNil(t, engine.Config().Logger)

	taken, err := engine.Take(ctx, nobody, "p")
	require.NoError(t, err)
	peeked, err := engine.Peek(ctx, nobody, "p")
	require.NoError(t, err)
	assert.Equal(t, []string{"p"}, peeked.Violated())
	for _, d := range []core.Decision{taken, peeked, {}} {
		require.ErrorContains(t, d.Settle(ctx, 1), "nothing to settle")
		require.NoError(t, d.Cancel(ctx))
		d.Release(ctx)
		assert.False(t, d.Blocked())
	}
	require.NoError(t, errorOf(engine.Wait(ctx, nobody, "p")))
	stats, _ := engine.Stats()
	assert.EqualValues(t, 1, stats.Keys)
	require.NoError(t, errorOf(engine.Usage(ctx, nobody)))
	require.NoError(t, errorOf(engine.ResetAll(ctx, nobody)))
	require.NoError(t, engine.Reset(ctx, nobody, "p"))

	require.NoError(t, errorOf(engine.Take(ctx, core.Subject{Identity: core.Identity{ID: "ann"}}, "p")))
	require.NoError(t, errorOf(engine.Block(ctx, core.Override{Identity: "ann", For: time.Hour})))
	require.NoError(t, errorOf(engine.Override(ctx, core.Override{Identity: "ann", Policy: "p", Rate: "2/hour", For: time.Hour})))
	require.NoError(t, errorOf(engine.Grant(ctx, core.Override{Identity: "ann", Policy: "p", Units: 1})))
	all, err := engine.Overrides(ctx)
	require.NoError(t, err)
	assert.Len(t, all, 3)
	require.NoError(t, errorOf(engine.Lift(ctx, core.Override{Identity: "ann"})))
}

// The shared stores have no server, so they log an outage.
func TestEachStore(t *testing.T) {
	noServer := httptest.NewServer(nil)
	noServer.Close()
	addr := noServer.Listener.Addr().String()
	for _, s := range []store.Store{
		memstore.Store{},
		kvstore.Store{Dir: t.TempDir()},
		redisstore.Store{URL: "redis://" + addr},
		pgstore.Store{URL: "postgres://" + addr},
	} {
		engine := start(t, core.Config{Default: core.Use("1/hour"), Store: s})
		assert.Equal(t, []int{404, 429}, twice(onHTTP.HTTP(engine)(http.NotFoundHandler())), "%T", s)
	}
}

func TestAPolicyFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "limits.yaml")
	require.NoError(t, os.WriteFile(path, []byte("default: 1/hour"), 0o600))
	require.NoError(t, errorOf(config.Check(path)))
	cfg, err := config.Load(path)
	require.NoError(t, err)
	require.NoError(t, errorOf(cfg.Check()))
	assert.Equal(t, []int{404, 429}, twice(onHTTP.HTTP(limittest.New(t, path).Engine)(http.NotFoundHandler())))

	engine := start(t, cfg)
	stop, err := config.Watch(engine, path)
	require.NoError(t, err)
	defer stop()
	require.NoError(t, os.WriteFile(path, []byte("default: [1/hour, 2/day]"), 0o600))
	assert.Eventually(t, func() bool { return len(engine.Config().Default) == 2 }, 20*time.Second, 10*time.Millisecond)
}

func TestThePageAndTheMetrics(t *testing.T) {
	engine := core.MustRate("1/hour")
	page := admin.New(engine, func(*http.Request) (string, admin.Access) { return "", admin.Read })
	assert.Equal(t, []int{200, 200}, twice(page))

	registry := prometheus.NewRegistry()
	require.NoError(t, registry.Register(prommetrics.New().Collector(engine)))
	require.NoError(t, errorOf(registry.Gather()))

	metrics, err := otelmetrics.New(otel.GetMeterProvider())
	require.NoError(t, err)
	require.NoError(t, errorOf(metrics.Register(engine)))
}

type closedStore struct{}

func (closedStore) Allow(string) (bool, error) { return false, nil }

func TestAnOldLimiter(t *testing.T) {
	engine := start(t, core.Config{Default: core.Use("old"), Limiters: map[string]core.Limiter{"old": legacy.FromEchoStore(closedStore{}, nil)}})
	assert.Equal(t, []int{429, 429}, twice(onHTTP.HTTP(engine)(http.NotFoundHandler())))
}
