package core_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
)

func (s *service) take(t *testing.T, subject core.Subject, policies ...string) core.Decision {
	t.Helper()
	d, err := s.Engine.Take(t.Context(), subject, policies...)
	require.NoError(t, err)
	return d
}

func TestTakeIsAtomicAndReportsEachPolicy(t *testing.T) {
	s := serve(t, parse(t, "policies: {a: {rate: 5/hour, key: identity, name: hourly}, b: {rate: 3/minute, key: identity}}"))
	ann := core.Subject{Identity: core.Identity{ID: "ann"}, Cost: 2}
	assert.True(t, s.take(t, ann, "a", "b").Allowed())
	s.Clock.Advance(10 * time.Second)
	d := s.take(t, ann, "a", "b")
	assert.Equal(t, core.Rejected, d.Outcome)
	assert.Equal(t, 50*time.Second, d.RetryAfter)
	assert.Equal(t, []core.Quota{
		{Policy: "a", Name: "hourly", Limit: 5, Interval: time.Hour, Remaining: 3, Used: 2, Reset: 3590 * time.Second},
		{Policy: "b", Name: "b", Outcome: core.Rejected, Limit: 3, Interval: time.Minute, Remaining: 1, Used: 2, Reset: 50 * time.Second, Wait: 50 * time.Second},
	}, quotas(d))
	assert.Len(t, quotas(s.take(t, user("bob"), "a", "b", "a", "1/s; 2/m; 3/h", "4/d")), 6)
}

func TestTakeSharesTheMiddlewaresCounters(t *testing.T) {
	s := serve(t, parse(t, "{policies: {p: {rate: 2/hour, key: [ip, endpoint]}}, routes: {'GET /a/{id}': p}}"))
	subject := core.Subject{IP: netip.MustParseAddr("::ffff:192.0.2.1"), Endpoint: "GET /a/:x"}
	s.Exhaust(subject, "p")
	assert.Equal(t, 429, get(s, "/a/1").Code)
	require.NoError(t, s.Engine.Reset(t.Context(), subject, "p"))
	assert.Equal(t, []int{200, 200, 429}, codes(s, 3, "/a/1"))
}

func TestPeekDoesNotStretchAnElasticWindow(t *testing.T) {
	s := serve(t, parse(t, "policies: {p: {rate: 1/minute, algorithm: elastic-window}}"))
	s.take(t, user("a"), "p")
	s.Clock.Advance(40 * time.Second)
	d, err := s.Engine.Peek(t.Context(), user("a"), "p")
	require.NoError(t, err)
	assert.Equal(t, 20*time.Second, d.RetryAfter)
	s.Clock.Advance(d.RetryAfter)
	assert.True(t, s.take(t, user("a"), "p").Allowed())
}

func TestResetClearsEveryPlanAndTheLocalFallback(t *testing.T) {
	s := serve(t, parse(t, "policies: {p: {rate: 1/hour, key: identity, plans: {pro: 1/day}, onStoreFailure: local}}"))
	pro := core.Subject{Identity: core.Identity{ID: "a", Plan: "pro"}}
	s.Exhaust(pro, "p")
	require.NoError(t, s.Engine.Reset(t.Context(), user("a"), "p"))
	assert.True(t, s.take(t, pro, "p").Allowed())

	s.FailStore()
	s.Exhaust(pro, "p")
	assert.False(t, s.take(t, pro, "p").Allowed())
	require.Error(t, s.Engine.Reset(t.Context(), pro, "p"))
	assert.True(t, s.take(t, pro, "p").Allowed())
}

func TestTakeFollowsOnStoreFailure(t *testing.T) {
	s := serve(t, parse(t, "policies: {open: {rate: 1/hour, onStoreFailure: allow}, closed: {rate: 1/hour, onStoreFailure: deny}}"))
	s.FailStore()
	d := s.take(t, user("a"), "open")
	assert.Equal(t, core.FailedOpen, d.Outcome)
	assert.True(t, d.Allowed())
	assert.Empty(t, quotas(d))
	assert.Equal(t, http.StatusServiceUnavailable, s.take(t, user("a"), "open", "closed").Status())
}

func TestTakeExemptsOnlyWhatARequestShows(t *testing.T) {
	s := serve(t, parse(t, "{policies: {p: {rate: 1/hour, key: identity}}, exempt: {ips: 192.0.2.1, identities: monitor}}"))
	typed := core.Subject{Identity: core.Identity{ID: "monitor"}, IP: netip.MustParseAddr("192.0.2.1")}
	s.take(t, typed, "p")
	assert.False(t, s.take(t, typed, "p").Allowed())

	sentBy := func(id, address string) core.Subject {
		r := httptest.NewRequest(http.MethodGet, "/", http.NoBody)
		r.RemoteAddr = address + ":1"
		return core.Subject{Identity: core.Identity{ID: id}, Request: r}
	}
	s.take(t, user("ann"), "p")
	assert.True(t, s.take(t, sentBy("ann", "192.0.2.1"), "p").Allowed(), "the request's address is exempt")
	assert.False(t, s.take(t, sentBy("ann", "192.0.2.2"), "p").Allowed())
}

func TestTakeRefusesMistakes(t *testing.T) {
	e := serve(t, parse(t, "policies: {login: 1/hour}", config.WithLimiter("own", verdict(core.Verdict{})))).Engine
	for want, call := range map[string]struct {
		subject  core.Subject
		policies []string
	}{
		`did you mean "login"?`: {policies: []string{"logn"}},
		"name at least one":     {},
		"only middleware":       {policies: []string{"own"}},
		"use 1 or more":         {core.Subject{Cost: -1}, []string{"login"}},
		"not a route":           {core.Subject{Endpoint: "x"}, []string{"login"}},
	} {
		d, err := e.Take(t.Context(), call.subject, call.policies...)
		require.ErrorContains(t, err, want)
		assert.False(t, d.Allowed())
	}
}

func TestObserver(t *testing.T) {
	var events []core.Event
	var calls int
	cfg := parse(t, "{onStoreFailure: allow, policies: {p: 1/hour, s: {rate: 1/day, shadow: true}, q: 9/hour}, routes: {'GET /a/:id': [p, s, q]}}")
	cfg.Observer = core.Observer{Decision: func(e core.Event) { events = append(events, e) }, StoreCall: func(time.Duration) { calls++ }}
	s := serve(t, cfg)
	codes(s, 2, "/a/1")
	s.FailStore()
	get(s, "/a/2")
	var outcomes []string
	for i, e := range events {
		assert.Equal(t, "GET /a/{id}", e.Route)
		assert.Equal(t, "192.0.2.1", e.IP.String())
		assert.Equal(t, i < 3, e.Charged)
		outcomes = append(outcomes, e.Policy+" "+e.Outcome.String())
	}
	assert.Equal(t, []string{
		"p allowed", "s allowed", "q allowed", "p rejected", "s shadow_rejected", "q allowed", "p failed_open", "s failed_open", "q failed_open",
	}, outcomes)
	assert.Equal(t, 3, calls)
}

func TestRatesInTakeCountApartAndBySubject(t *testing.T) {
	s := serve(t, parse(t, "default: 9/hour"))
	s.take(t, user("ann"), "1000/minute")
	assert.True(t, s.take(t, user("ann"), "1/minute").Allowed())
	assert.False(t, s.take(t, user("ann"), "1/minute").Allowed())
	assert.True(t, s.take(t, user("bob"), "1/minute").Allowed())
}

func TestUsageFollowsRateFunc(t *testing.T) {
	negotiated := func(core.Request) (core.Plan, error) { return core.Plan{Rate: "1/hour"}, nil }
	s := serve(t, core.Config{Policies: map[string]core.Policy{"p": {Rate: "9/day", Key: []string{"identity"}, RateFunc: negotiated}}})
	s.take(t, user("ann"), "p")
	for _, survey := range []func(context.Context, core.Subject) ([]core.Usage, error){s.Engine.Usage, s.Engine.ResetAll} {
		usage, err := survey(t.Context(), user("ann"))
		require.NoError(t, err)
		require.Len(t, usage, 1)
		assert.Equal(t, core.Rejected, usage[0].Outcome)
		assert.Equal(t, int64(1), usage[0].Used)
	}
	assert.True(t, s.take(t, user("ann"), "p").Allowed())
}

func TestAPeekHasNothingToCancel(t *testing.T) {
	e := start(t, parse(t, "policies: {p: 3/hour}"))
	admitted := 0
	for range 21 {
		d, err := e.Take(t.Context(), everyone, "p")
		require.NoError(t, err)
		if d.Allowed() {
			admitted++
		}
		peeked, err := e.Peek(t.Context(), everyone, "p")
		require.NoError(t, err)
		require.NoError(t, peeked.Cancel(t.Context()))
	}
	assert.Equal(t, 3, admitted)
}

func TestCopiesOfADecisionRefundOnce(t *testing.T) {
	for _, policies := range [][]string{{"p"}, {"p", "9/minute"}} {
		e := start(t, parse(t, "policies: {p: 5/hour}"))
		var d core.Decision
		for range 3 {
			d, _ = e.Take(t.Context(), everyone, policies...)
		}
		var wg sync.WaitGroup
		for _, copied := range []core.Decision{d, d, d} {
			wg.Go(func() { assert.NoError(t, copied.Cancel(t.Context())) })
		}
		wg.Wait()
		assert.EqualValues(t, 3, left(t, e, everyone, "p"), policies)
	}
}
