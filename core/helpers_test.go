package core_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func parse(t testing.TB, text string, opts ...config.Option) core.Config {
	t.Helper()
	cfg, err := config.Parse("limits.yaml", []byte(text), opts...)
	require.NoError(t, err)
	return cfg
}

// service is an engine with a fake clock in front of a handler.
type service struct {
	*limittest.Rig
	http.Handler
	log *testlog.Log
}

var ok = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func serve(t testing.TB, cfg core.Config) *service {
	s := &service{log: &testlog.Log{}}
	if cfg.Logger == nil {
		cfg.Logger = s.log.Logger()
	}
	s.Rig = limittest.FromConfig(t, cfg)
	s.handle(ok)
	return s
}

func (s *service) handle(h http.Handler) { s.Handler = before(s.Engine, h) }

func before(e *core.Engine, h http.Handler) http.Handler {
	return refadapter.Wrap(adapter.BeforeAuth(e), nil, nil, h)
}

// after identifies clients by the header User.
func after(e *core.Engine, h http.Handler) http.Handler {
	return refadapter.Wrap(adapter.AfterAuth(e, true), nil, func(r *http.Request) core.Identity { return core.Identity{ID: r.Header.Get("User")} }, h)
}

// get sends a request with headers written as "Name: value". Peer sets the address.
func get(h http.Handler, target string, headers ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, target, http.NoBody)
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Peer" {
			r.RemoteAddr = value
		} else {
			r.Header.Add(name, value)
		}
	}
	h.ServeHTTP(w, r)
	return w
}

func codes(h http.Handler, n int, target string, headers ...string) (codes []int) {
	for range n {
		codes = append(codes, get(h, target, headers...).Code)
	}
	return codes
}

func user(id string) core.Subject { return core.Subject{Identity: core.Identity{ID: id}} }

func quotas(d core.Decision) []core.Quota { return slices.Collect(d.Quotas()) }

// left returns what a subject has left of a policy.
func left(t testing.TB, e *core.Engine, s core.Subject, policy string) int64 {
	t.Helper()
	d, err := e.Peek(t.Context(), s, policy)
	require.NoError(t, err)
	return quotas(d)[0].Remaining
}

// hookedStore is the memory store with a function that runs before each call.
type hookedStore struct {
	memstore.Store
	hook func(context.Context, store.Verb, []store.Op) error
}

type hookedCounters struct {
	store.Counters
	hookedStore
}

func (s hookedStore) Open(env store.Env) (store.Counters, error) {
	counters, err := s.Store.Open(env)
	return hookedCounters{counters, s}, err
}

// whileRunning ends any outage with the test, or Close would wait for the store.
func (s hookedStore) whileRunning(t testing.TB) hookedStore {
	hook, running := s.hook, t.Context()
	s.hook = func(ctx context.Context, verb store.Verb, ops []store.Op) error {
		if running.Err() == nil {
			return hook(ctx, verb, ops)
		}
		return nil
	}
	return s
}

func (c hookedCounters) Apply(ctx context.Context, verb store.Verb, ops []store.Op) error {
	if err := c.hook(ctx, verb, ops); err != nil {
		return err
	}
	return c.Counters.Apply(ctx, verb, ops)
}

func start(t testing.TB, cfg core.Config) *core.Engine {
	t.Helper()
	if hooked, ok := cfg.Store.(hookedStore); ok {
		cfg.Store = hooked.whileRunning(t)
	}
	e, err := core.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return e
}

// peer is where requests come from, unless they say otherwise.
var peer = netip.MustParseAddr("192.0.2.1")

func limit(e *core.Engine, mux *http.ServeMux, h http.Handler, limits ...string) http.Handler {
	return refadapter.Wrap(adapter.Limit(e, limits...), mux, nil, h)
}
