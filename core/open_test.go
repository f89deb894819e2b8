package core_test

import (
	"context"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

func TestARequestThatFitsIfEstimatesComeBackWaitsOneSecond(t *testing.T) {
	s := serve(t, parse(t, "default: [{rate: 1000/month, cost: 100, settle: true}]"))
	entered, leave := make(chan struct{}), make(chan struct{})
	s.handle(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { entered <- struct{}{}; <-leave }))
	var wg sync.WaitGroup
	for range 10 {
		wg.Go(func() { get(s, "/") })
		<-entered
	}
	assert.Equal(t, "1", get(s, "/").Header().Get("Retry-After"))
	close(leave)
	wg.Wait()
	assert.Equal(t, "2592000", get(s, "/").Header().Get("Retry-After"), "the estimates have become charges")
}

func TestADecisionIsSettledAndCancelled(t *testing.T) {
	e, ctx := serve(t, parse(t, "policies: {tokens: {rate: 1000/day, cost: 100, settle: true}, calls: 10/day}")).Engine, t.Context()
	d, err := e.Take(ctx, core.Subject{Costs: map[string]int64{"calls": 2}}, "tokens", "calls")
	require.NoError(t, err)
	require.NoError(t, d.Settle(ctx, 700))
	assert.Equal(t, []int64{300, 8}, []int64{left(t, e, core.Subject{}, "tokens"), left(t, e, core.Subject{}, "calls")})
	assert.ErrorContains(t, d.Settle(ctx, 1, "calls"), "settle: true")
	require.NoError(t, d.Cancel(ctx))
	require.NoError(t, d.Cancel(ctx))
	assert.Equal(t, []int64{1000, 10}, []int64{left(t, e, core.Subject{}, "tokens"), left(t, e, core.Subject{}, "calls")})

	_, _ = e.Take(ctx, core.Subject{}, "calls")
	d, _ = e.Take(ctx, core.Subject{Cost: 3}, "calls")
	assert.ErrorContains(t, d.Settle(ctx, 1), "nothing to settle")
	require.NoError(t, d.Cancel(ctx))
	assert.EqualValues(t, 9, left(t, e, core.Subject{}, "calls"))
	_, err = e.Take(ctx, core.Subject{Costs: map[string]int64{"tokns": 1}}, "tokens")
	assert.ErrorContains(t, err, `Costs has "tokns"`)
}

func TestAnEstimateCanBeSettledForAClientThatItDoesNotLimit(t *testing.T) {
	s := serve(t, parse(t, "policies: {tokens: {rate: 1000/day, key: identity, settle: true, plans: {staff: off}}}"))
	d := s.take(t, core.Subject{Identity: core.Identity{ID: "ann", Plan: "staff"}}, "tokens")
	assert.NoError(t, d.Settle(t.Context(), 700))
	assert.NoError(t, d.Settle(t.Context(), 700, "tokens"))
	assert.EqualValues(t, 1000, left(t, s.Engine, user("ann"), "tokens"))
}

func TestTheEndOfAContextFreesSlots(t *testing.T) {
	e := serve(t, parse(t, "policies: {p: {concurrent: 2, key: identity, plans: {pro: {concurrent: 20}}}}")).Engine
	ctx, end := context.WithCancel(t.Context())
	pro := core.Subject{Identity: core.Identity{ID: "ann", Plan: "pro"}}
	for range 5 {
		_, _ = e.Take(ctx, pro, "p")
	}
	assert.Equal(t, []int64{15, 0}, []int64{left(t, e, pro, "p"), left(t, e, user("ann"), "p")})
	end()
	assert.Eventually(t, func() bool { return left(t, e, pro, "p") == 20 }, 20*time.Second, time.Millisecond)
}

// watchedContext never ends, and counts the functions that wait for that.
type watchedContext struct {
	context.Context
	watchers atomic.Int64
}

func (*watchedContext) Done() <-chan struct{} { return make(chan struct{}) }

func (c *watchedContext) AfterFunc(func()) (stop func() bool) {
	c.watchers.Add(1)
	return func() bool { return c.watchers.Add(-1) >= 0 }
}

func TestAnEstimateThatNobodySettlesIsOpenForAMinute(t *testing.T) {
	clock := clockwork.NewFakeClock()
	cfg := parse(t, "policies: {tokens: {rate: 1/day, settle: true}}")
	cfg.Clock = clock
	e := start(t, cfg)
	retryAfter := func() time.Duration {
		d, err := e.Peek(t.Context(), everyone, "tokens")
		require.NoError(t, err)
		return d.RetryAfter
	}
	ctx := &watchedContext{Context: context.Background()}
	_, err := e.Take(ctx, everyone, "tokens")
	require.NoError(t, err)

	clock.Advance(59 * time.Second)
	assert.Equal(t, time.Second, retryAfter())
	assert.EqualValues(t, 1, ctx.watchers.Load())

	clock.Advance(time.Second)
	require.Eventually(t, func() bool { return retryAfter() > time.Hour }, 20*time.Second, time.Millisecond)
	assert.Zero(t, ctx.watchers.Load(), "a worker's context must not keep each of its decisions")
}

func TestOpenChargesThatCannotWork(t *testing.T) {
	for policy, want := range map[string]string{
		"{concurrent: 3, rate: 1/s}":                 "make it two policies",
		"{concurrent: 10001}":                        "use 1 to 10000",
		"{concurrent: 3, algorithm: token-bucket}":   "remove them",
		"{concurrent: 3, lease: 10ms}":               "use 1s to 1h",
		"{concurrent: 3, plans: {pro: 1/s}}":         "write {concurrent: 20}",
		"{rate: 1/s, plans: {pro: {concurrent: 2}}}": "a policy of its own",
		"{rate: 1/s, lease: 5s}":                     "remove it",
		"{rate: 1/s, wait: 2m}":                      "at most 1m",
	} {
		_, err := config.Parse("limits.yaml", []byte("{policies: {p: "+policy+"}, default: p}"))
		assert.ErrorContains(t, err, want, policy)
	}
	_, err := core.New(core.Config{Store: struct{ store.Store }{memstore.Store{}}, Default: core.List{{Concurrent: 3}}})
	assert.ErrorContains(t, err, "store.Leaser")
}

func TestAChargeThatWasJustClosedIsNotHopedFor(t *testing.T) {
	cfg := parse(t, "{onStoreFailure: deny, policies: {tokens: {rate: 1/day, settle: true}, calls: 9/day}}")
	cfg.Store = hookedStore{hook: func(_ context.Context, verb store.Verb, _ []store.Op) error {
		if verb == store.Adjust {
			time.Sleep(50 * time.Millisecond) // the next Take overtakes the release
		}
		return nil
	}}
	e := start(t, cfg)
	d, err := e.Take(t.Context(), everyone, "tokens", "calls")
	require.NoError(t, err)
	// Two collections empty the pools, so the next stage has no room for its limits yet.
	runtime.GC()
	runtime.GC()
	d.Release(t.Context())
	d, err = e.Take(t.Context(), everyone, "tokens", "calls")
	require.NoError(t, err)
	assert.Greater(t, d.RetryAfter, time.Hour)
}
