package core_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
	"github.com/ratelimit/ratelimit/core/store"
)

func failingWith(err error) store.Store {
	return hookedStore{hook: func(context.Context, store.Verb, []store.Op) error { return err }}
}

// outageSwitch fails a hookedStore while it is true. The engine's sender reads it too.
type outageSwitch struct{ atomic.Bool }

func (s *outageSwitch) hook(context.Context, store.Verb, []store.Op) error {
	if s.Load() {
		return errors.New("down")
	}
	return nil
}

func TestWhatIsNotAnOutageNeverFailsOpen(t *testing.T) {
	for _, mode := range []core.FailureMode{core.FailAllow, core.FailLocal, core.FailDeny} {
		for cause, want := range map[error][]int{store.ErrBug: {500, 500}, store.ErrBusy: {200, 429}, store.ErrFull: {200, 429}} {
			if mode == core.FailDeny && errors.Is(cause, store.ErrBusy) {
				want = []int{503, 503}
			}
			e := start(t, core.Config{
				Default: core.Use("1/hour"), OnStoreFailure: mode, Store: failingWith(fmt.Errorf("wrapped: %w", cause)), Logger: slog.New(slog.DiscardHandler),
			})
			h := before(e, ok)
			assert.Equal(t, want, codes(h, 2, "/"), "%s, %v", mode, cause)
			assert.Equal(t, want[1], codes(h, 9, "/")[8], "the store is not paused")
		}
	}
}

func TestModesWithinAStage(t *testing.T) {
	for list, want := range map[string][]int{
		"[9/hour, {rate: 1/minute, onStoreFailure: local}]":                                  {200, 429},
		"[{rate: 9/hour, onStoreFailure: deny}, {rate: 1/m, onStoreFailure: local}]":         {503, 503},
		"[9/hour, {rate: 1/minute, onStoreFailure: deny, shadow: true}]":                     {200, 200},
		"[{rate: 1/hour, onStoreFailure: local}, {rate: 1/m, onStoreFailure: allow}]":        {200, 429},
		"[{rate: 1/hour, onStoreFailure: local, countStatus: 401}, 9/s]":                     {200, 200},
		"[{rate: 1/hour, cost: 2, plans: {pro: 9/hour}}]":                                    {429, 429},
		"[{rate: 1/hour, cost: 2, plans: {pro: 9/hour}}, {rate: 1/s, onStoreFailure: deny}]": {429, 429},
	} {
		s := serve(t, parse(t, "onStoreFailure: allow\ndefault: "+list))
		s.FailStore()
		assert.Equal(t, want, codes(s, 2, "/"), list)
	}
}

func TestFailingStoreIsLeftAloneAndProbed(t *testing.T) {
	var calls atomic.Int64
	var back atomic.Bool
	var states []error
	down, log, clock := errors.New("down"), &testlog.Log{}, clockwork.NewFakeClock()
	h := before(start(t, core.Config{
		Default: core.Use("1/hour"), OnStoreFailure: core.FailAllow, Logger: log.Logger(), Clock: clock,
		Observer: core.Observer{StoreState: func(err error) { states = append(states, err) }},
		Store: hookedStore{hook: func(context.Context, store.Verb, []store.Op) error {
			calls.Add(1)
			if back.Load() {
				return nil
			}
			return down
		}},
	}), ok)

	assert.NotContains(t, codes(h, 20, "/"), 429)
	assert.EqualValues(t, 3, calls.Load())
	clock.Advance(time.Second)
	codes(h, 20, "/")
	assert.EqualValues(t, 4, calls.Load())

	back.Store(true)
	clock.Advance(time.Second)
	assert.Equal(t, []int{200, 429}, codes(h, 2, "/"))
	assert.Equal(t, []error{down, nil}, states)
	assert.Equal(t, 2, log.Count("\n"), log)
}

func TestFlappingStoreDoesNotFloodTheLog(t *testing.T) {
	s := serve(t, parse(t, "default: 1/hour"))
	for range 100 {
		s.FailStore()
		get(s, "/")
		s.RestoreStore()
		get(s, "/")
	}
	assert.Equal(t, 7, s.log.Count("\n"))
}

func TestHangingUpChangesNothing(t *testing.T) {
	h := before(start(t, core.Config{
		Default:        core.Use("1/hour"),
		OnStoreFailure: core.FailDeny,
		Store:          hookedStore{hook: func(ctx context.Context, _ store.Verb, _ []store.Op) error { return ctx.Err() }},
	}), ok)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", http.NoBody))
	assert.Equal(t, 429, get(h, "/").Code)
}

var panicking = &algorithm.Algorithm{Name: "panicking", Step: func(*algorithm.Rule, algorithm.State, int64, int64) algorithm.Outcome { panic("oops") }}

func TestBrokenAlgorithmIsABugUnlessItIsAShadow(t *testing.T) {
	s := serve(t, parse(t, `routes: {
		/real: [1/hour, {rate: 1/s, algorithm: panicking}],
		/shadow: [1/hour, {rate: 1/s, algorithm: panicking, shadow: true}]}`, config.WithAlgorithm(panicking)))
	assert.Equal(t, []int{500, 500}, codes(s, 2, "/real"))
	assert.Equal(t, []int{200, 429}, codes(s, 2, "/shadow"))
}

func TestMissingAdjustFailsAtStartUp(t *testing.T) {
	for _, list := range []string{"[{rate: 1/s, algorithm: panicking, settle: true}]", "[{rate: 1/s, algorithm: panicking, countStatus: 401}]", "[{rate: 1/s, algorithm: panicking}, own]"} {
		_, err := config.Parse("f", []byte("default: "+list), config.WithAlgorithm(panicking), config.WithLimiter("own", verdict(core.Verdict{})))
		require.ErrorContains(t, err, "Adjust step", list)
	}
}

type panickingHandler struct{ slog.Handler }

func (panickingHandler) Enabled(context.Context, slog.Level) bool  { return true }
func (panickingHandler) Handle(context.Context, slog.Record) error { panic("broken logger") }

func TestBrokenLoggerAndObserverCostNoResponse(t *testing.T) {
	s := serve(t, core.Config{
		Default: core.Use("1/hour"), OnStoreFailure: core.FailLocal, Logger: slog.New(panickingHandler{}),
		Observer: core.Observer{
			Decision:   func(core.Event) { panic("a") },
			StoreCall:  func(time.Duration) { panic("b") },
			StoreState: func(error) { panic("c") },
		},
	})
	s.FailStore()
	assert.Equal(t, []int{200, 429}, codes(s, 2, "/"))
}

func TestOutcomesOfAnOutage(t *testing.T) {
	var events []string
	cfg := parse(t, "onStoreFailure: allow\npolicies: {deny: {rate: 9/hour, onStoreFailure: deny}, small: 1/hour, trial: {rate: 9/hour, shadow: true}, local: {rate: 9/hour, onStoreFailure: local}}")
	cfg.Observer.Decision = func(e core.Event) { events = append(events, fmt.Sprint(e.Outcome, " ", e.Local)) }
	s := serve(t, cfg)
	s.FailStore()
	take := func(policies ...string) string {
		d, err := s.Engine.Take(t.Context(), core.Subject{Cost: 2}, policies...)
		require.NoError(t, err)
		return fmt.Sprint(d.Outcome, " ", d.RetryAfter, " ", len(quotas(d)))
	}
	assert.Equal(t, "unavailable 1s 0", take("deny", "trial"))
	assert.Equal(t, "allowed 0s 1", take("local"))
	assert.Equal(t, []string{"unavailable false", "failed_open false", "allowed true"}, events)
	assert.Equal(t, "rejected 0s 0", take("deny", "small"), "a cost that never fits needs no store")
}

func TestAShadowsBugIsLogged(t *testing.T) {
	var log testlog.Log
	e := start(t, core.Config{Default: core.List{{Rate: "1/hour", Shadow: true}}, Store: failingWith(store.ErrBug), Logger: log.Logger()})
	assert.Equal(t, 200, get(before(e, ok), "/").Code)
	assert.Equal(t, 1, log.Count("a stage with a shadow policy failed"))
}

// frugalStore has only fixed windows, and answers with no more than the contract asks for.
type frugalStore struct{ hookedStore }

type frugalCounters struct{ store.Counters }

func (frugalStore) Check(a *algorithm.Algorithm) error {
	if a != algorithm.FixedWindow {
		return errors.New("only fixed windows")
	}
	return nil
}

func (s frugalStore) Open(env store.Env) (store.Counters, error) {
	counters, err := s.hookedStore.Open(env)
	return frugalCounters{counters}, err
}

func (c frugalCounters) Apply(ctx context.Context, verb store.Verb, ops []store.Op) error {
	err := c.Counters.Apply(ctx, verb, ops)
	for i := range ops {
		ops[i].Outcome = algorithm.Outcome{Result: ops[i].Outcome.Result, Debt: ops[i].Outcome.Debt}
	}
	return err
}

func TestOverageOutlastsTheOutageOfAStoreThatSendsNoState(t *testing.T) {
	var outage outageSwitch
	cfg := parse(t, "policies: {p: {rate: 5/hour, soft: true}}")
	cfg.Logger = slog.New(slog.DiscardHandler)
	cfg.Store = frugalStore{hookedStore{hook: outage.hook}}
	e := start(t, cfg)
	_, err := e.Take(t.Context(), core.Subject{Cost: 20}, "p")
	require.NoError(t, err)
	outage.Store(true)
	d, err := e.Take(t.Context(), core.Subject{}, "p")
	require.NoError(t, err)
	assert.EqualValues(t, 21, quotas(d)[0].Used)
	outage.Store(false)
}

func TestAStoreIsSentNoAlgorithmThatItRefuses(t *testing.T) {
	cfg := parse(t, "{default: 100/hour, onStoreFailure: deny}")
	cfg.Store = frugalStore{hookedStore{hook: func(_ context.Context, _ store.Verb, ops []store.Op) error {
		for _, op := range ops {
			assert.Equal(t, "fixed-window", op.Rule.Algorithm.Name)
		}
		return nil
	}}}
	e := start(t, cfg)
	mux := http.NewServeMux()
	mux.Handle("GET /one", limit(e, mux, ok, "1/hour"))
	mux.Handle("/any", limit(e, mux, ok, "1/hour"))
	assert.Equal(t, []int{200, 429}, codes(mux, 2, "/one"))
	assert.Equal(t, []int{200, 429}, codes(mux, 2, "/any"))
}

func TestABanThatAFullStoreRefusesBeginsLocally(t *testing.T) {
	var full atomic.Bool
	clock := clockwork.NewFakeClock()
	cfg := parse(t, "policies: {p: {rate: 1/second, ban: 1h}}")
	cfg.Clock = clock
	cfg.Logger = slog.New(slog.DiscardHandler)
	cfg.Store = hookedStore{hook: func(_ context.Context, verb store.Verb, _ []store.Op) error {
		if verb != store.Peek && full.Load() {
			return store.ErrFull
		}
		return nil
	}}
	e := start(t, cfg)
	retryAfter := func() time.Duration {
		d, err := e.Take(t.Context(), everyone, "p")
		require.NoError(t, err)
		return d.RetryAfter
	}
	require.Zero(t, retryAfter())
	full.Store(true)
	require.Equal(t, time.Hour, retryAfter())

	clock.Advance(time.Minute)
	assert.Equal(t, 59*time.Minute, retryAfter())
	full.Store(false)
	assert.Eventually(t, func() bool { return retryAfter() == 0 }, 20*time.Second, 10*time.Millisecond, "it ends with the store's return")
}
