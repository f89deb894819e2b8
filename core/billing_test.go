package core_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/memstore"
)

func TestEventsAddUpToTheUse(t *testing.T) {
	type mark struct{}
	var sum int64
	var reached []int
	count := func(e core.Event) {
		assert.Equal(t, "acme", e.Client.Attrs["org"])
		assert.NotNil(t, e.Context.Value(mark{}))
		if e.Charged {
			sum += e.Cost
		}
	}
	cfg := parse(t, "policies: {p: {rate: 1000/day, settle: true, notifyAt: [100%, 50%, 80%]}, plain: 5/day}")
	cfg.Observer = core.Observer{Decision: count, Settlement: count, Threshold: func(e core.Event) { reached = append(reached, e.Percent) }}
	e, ctx := serve(t, cfg).Engine, context.WithValue(t.Context(), mark{}, true)
	ann := core.Subject{Identity: core.Identity{Attrs: map[string]string{"org": "acme"}}, Cost: 400}
	d, _ := e.Take(ctx, ann, "p")
	require.NoError(t, d.Settle(ctx, 950))
	assert.Equal(t, []int{50, 80}, reached)
	_, _ = e.Take(ctx, ann, "p")
	ann.Cost = 50
	d, _ = e.Take(ctx, ann, "p")
	require.NoError(t, d.Cancel(ctx))
	assert.Equal(t, []int{50, 80, 100}, reached)
	ann.Cost = 1
	for range 2 {
		d, _ = e.Take(ctx, ann, "plain")
		require.NoError(t, d.Cancel(ctx))
	}
	assert.EqualValues(t, 950, sum)
}

func TestAZoneKeepsTheUseOfAWindowInUTC(t *testing.T) {
	s := serve(t, parse(t, "policies: {p: {rate: 5/day, align: true}}"))
	s.Exhaust(everyone, "p")
	require.NoError(t, s.Engine.Reload(parse(t, "policies: {p: {rate: 5/day, align: true, timezone: Europe/Bratislava}}")))
	d, _ := s.Engine.Take(t.Context(), everyone, "p")
	assert.Equal(t, 23*time.Hour, d.RetryAfter)
}

func TestNoOverageWithinTheLimit(t *testing.T) {
	s := serve(t, parse(t, "default: [{rate: 2/year, align: true, soft: true}]"))
	var over []int
	s.handle(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { over = append(over, len(adapter.Overage(r.Context()))) }))
	assert.Equal(t, []int{200, 200}, codes(s, 2, "/"))
	assert.Equal(t, `"2/year";q=2`, get(s, "/").Header().Get("RateLimit-Policy"))
	assert.Equal(t, []int{0, 0, 1}, over)
}

func TestBillingThatCannotWork(t *testing.T) {
	for policy, want := range map[string]string{
		"align: true, timezone: Europe/Bratislva":  `did you mean "Europe/Bratislava"?`,
		"timezone: Europe/Bratislava":              "add align: true",
		"anchored: true, algorithm: token-bucket":  "use fixed-window",
		"anchored: true, stage: before-auth":       "remove stage",
		"soft: true, algorithm: moving-window":     "use fixed-window or sliding-window",
		"soft: true, plans: {free: {soft: false}}": "move soft: true",
		"notifyAt: [0.8]":                          "as in 80%",
		"notifyAt: 0%":                             "use 1% to 1000%",
		"align: true, plans: {pro: 1/5 months}":    "does not fit the clock",
	} {
		_, err := config.Parse("limits.yaml", []byte("{policies: {p: {rate: 1/day, "+policy+"}}, default: p}"))
		assert.ErrorContains(t, err, want, policy)
	}
}

func TestEstimatesAreNoOverage(t *testing.T) {
	s := serve(t, parse(t, "default: [{rate: 1000/month, cost: 1000, settle: true, soft: true}]"))
	var used []int64
	cost, nested := int64(10), 4
	s.handle(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if nested > 0 {
			nested--
			get(s, "/")
		}
		for _, q := range adapter.Overage(r.Context()) {
			used = append(used, q.Used)
		}
		assert.NoError(t, adapter.Settle(r.Context(), cost))
	}))
	get(s, "/")
	cost = 1000
	get(s, "/")
	assert.Empty(t, used, "five estimates were open at once")
	get(s, "/")
	assert.Equal(t, []int64{1050}, used)
}

func TestANegotiatedRateKeepsItsPlansOverage(t *testing.T) {
	cfg := parse(t, "policies: {p: {rate: 1/month, key: identity, plans: {enterprise: {rate: 2/month, soft: true}}}}")
	p := cfg.Policies["p"]
	p.RateFunc = func(core.Request) (core.Plan, error) { return core.Plan{Rate: "5/month"}, nil }
	cfg.Policies["p"] = p
	e := start(t, cfg)
	for plan, want := range map[string]core.Outcome{"enterprise": core.Allowed, "": core.Rejected} {
		d, err := e.Take(t.Context(), core.Subject{Identity: core.Identity{ID: "on " + plan, Plan: plan}, Cost: 6}, "p")
		require.NoError(t, err)
		assert.Equal(t, want, d.Outcome, plan)
		assert.EqualValues(t, 5, quotas(d)[0].Limit)
	}
}

func TestAFloodSparesSoftCountersInOverage(t *testing.T) {
	cfg := parse(t, "policies: {p: {rate: 10/month, key: identity, plans: {enterprise: {soft: true}}}}")
	cfg.Store, cfg.Logger = memstore.Store{MaxKeys: 1000}, slog.New(slog.DiscardHandler)
	e := start(t, cfg)
	customer := func(i int) core.Subject {
		return core.Subject{Identity: core.Identity{ID: fmt.Sprint("customer ", i), Plan: "enterprise"}, Cost: 500}
	}
	for i := range 100 {
		_, _ = e.Take(t.Context(), customer(i), "p")
	}
	for i := range 20_000 {
		_, _ = e.Take(t.Context(), core.Subject{Identity: core.Identity{ID: fmt.Sprint(i)}, Cost: 5}, "p")
	}
	for i := range 100 {
		d, err := e.Peek(t.Context(), customer(i), "p")
		require.NoError(t, err)
		require.EqualValues(t, 500, quotas(d)[0].Used, i)
	}
}

func TestUsageLeavesOutAPolicyWhoseAttributeIsMissing(t *testing.T) {
	s := serve(t, parse(t, "{policies: {perUser: {rate: 9/day, key: identity}, perOrg: {rate: 99/day, key: 'attr:org'}}, default: [perUser, perOrg]}"))
	usage, err := s.Engine.Usage(t.Context(), core.Subject{Identity: core.Identity{ID: "ann"}, Request: httptest.NewRequest(http.MethodGet, "/", http.NoBody)})
	require.NoError(t, err)
	require.Len(t, usage, 1)
	assert.Equal(t, "perUser", usage[0].Policy)
}

func TestALongWaitIsADate(t *testing.T) {
	s := serve(t, parse(t, "default: [{rate: 1/month, align: true}]"))
	get(s, "/")
	s.Clock.Advance(1500 * time.Millisecond)
	year, month, _ := s.Clock.Now().Date()
	renewal := time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC)
	assert.Contains(t, get(s, "/").Body.String(), "Too many requests. Try again at "+renewal.Format(time.RFC3339)+".")
	s.Clock.Advance(renewal.Sub(s.Clock.Now()) - time.Hour)
	assert.Contains(t, get(s, "/").Body.String(), "Try again in 3600 s.")
}
