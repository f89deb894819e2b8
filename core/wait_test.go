package core_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
)

const vendor = "policies: {vendor: {rate: 10/second, key: global, algorithm: token-bucket, burst: 1, wait: 2s}}\ndefault: vendor"

// asleep returns once n requests wait.
func (s *service) asleep(t *testing.T, n int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	require.NoError(t, s.Clock.BlockUntilContext(ctx, n))
}

func TestWaitersGoInOrderOfArrival(t *testing.T) {
	s, granted := serve(t, parse(t, vendor)), make(chan int)
	s.Exhaust(everyone, "vendor")
	cancels := make([]context.CancelFunc, 6)
	for i := range cancels {
		var ctx context.Context
		ctx, cancels[i] = context.WithCancel(t.Context())
		go func() {
			if d, err := s.Engine.Wait(ctx, everyone, "vendor"); d.Allowed() {
				granted <- i
			} else {
				assert.ErrorIs(t, err, context.Canceled)
				granted <- -1
			}
		}()
		s.asleep(t, i+1)
	}
	for _, i := range []int{0, 3} {
		cancels[i]()
		require.Equal(t, -1, <-granted)
	}
	for n, want := range []int{1, 2, 4, 5} { // the cancelled have spent nothing, and hold up nobody
		time.Sleep(5 * time.Millisecond)
		s.asleep(t, 4-n)
		s.Clock.Advance(100 * time.Millisecond)
		require.Equal(t, want, <-granted)
	}
}

func TestWhatCannotFitInTimeIsRejectedAtOnce(t *testing.T) {
	hourly := serve(t, parse(t, "policies: {vendor: 1/hour}"))
	hourly.Exhaust(everyone, "vendor")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	d, err := hourly.Engine.Wait(ctx, everyone, "vendor")
	require.NoError(t, err)
	assert.Equal(t, time.Hour, d.RetryAfter)

	s := serve(t, parse(t, vendor))
	s.Exhaust(everyone, "vendor")
	var handled atomic.Int64
	s.handle(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { handled.Add(1) }))
	leaving, leave := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	for i := range 20 {
		wg.Go(func() {
			s.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(leaving, http.MethodGet, "/", http.NoBody))
		})
		s.asleep(t, i+1)
	}
	w := get(s, "/")
	assert.Equal(t, []any{429, "1"}, []any{w.Code, w.Header().Get("Retry-After")}, "two seconds hold 20")
	leave()
	wg.Wait()
	s.Clock.Advance(100 * time.Millisecond)
	assert.Zero(t, handled.Load())
	assert.EqualValues(t, 1, left(t, s.Engine, everyone, "vendor"))
}

// This runs on the real clock, as the fake one sorts all of its 10,000 timers for each new one.
func TestWaitingIsBounded(t *testing.T) {
	e := start(t, parse(t, "policies: {p: {rate: 1/hour, key: identity}}"))
	ctx, leave := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	var rejected atomic.Int64
	flood := func(id string, n int) {
		first, err := e.Take(ctx, user(id), "p")
		require.NoError(t, err)
		require.True(t, first.Allowed())
		for range n {
			wg.Go(func() {
				if d, err := e.Wait(ctx, user(id), "p"); err == nil && !d.Allowed() {
					rejected.Add(1)
				}
			})
		}
	}
	flood("one", 1200)
	require.Eventually(t, func() bool { return rejected.Load() == 200 }, 20*time.Second, time.Millisecond)
	for i := range 10 {
		flood(fmt.Sprint(i), 950)
	}
	require.Eventually(t, func() bool { return rejected.Load() == 700 }, 20*time.Second, time.Millisecond)
	leave()
	wg.Wait()
	assert.EqualValues(t, 700, rejected.Load())
}

func TestWaitingExtendsNoElasticWindow(t *testing.T) {
	s, code := serve(t, parse(t, "default: [{rate: 1/10s, algorithm: elastic-window, wait: 8s}]")), make(chan int)
	get(s, "/")
	s.Clock.Advance(4 * time.Second)
	go func() { code <- get(s, "/").Code }()
	s.asleep(t, 1)
	s.Clock.Advance(6 * time.Second)
	assert.Equal(t, 200, <-code)
	assert.Equal(t, "2", get(s, "/").Header().Get("Retry-After"), "from then on a retry would be held")
}

func TestAWaiterGetsAFreedSlot(t *testing.T) {
	e := start(t, parse(t, "policies: {p: {concurrent: 2, key: global}}"))
	var inside, most atomic.Int64
	var wg sync.WaitGroup
	for range 40 {
		wg.Go(func() {
			d, err := e.Wait(t.Context(), core.Subject{}, "p")
			assert.True(t, err == nil && d.Allowed())
			if inside.Add(1) > 2 {
				most.Add(1)
			}
			time.Sleep(time.Millisecond)
			inside.Add(-1)
			d.Release(t.Context())
		})
	}
	wg.Wait()
	assert.Zero(t, most.Load())
}

func TestAShadowWithWaitHoldsNobody(t *testing.T) {
	var outcomes []core.Outcome
	cfg := parse(t, "default: [{rate: 1/second, wait: 5s, shadow: true}]")
	cfg.Observer.Decision = func(e core.Event) { outcomes = append(outcomes, e.Outcome) }
	// The clock never moves, so a request that waited would not come back.
	assert.Equal(t, []int{200, 200}, codes(serve(t, cfg), 2, "/"))
	assert.Equal(t, []core.Outcome{core.Allowed, core.ShadowRejected}, outcomes)
}
