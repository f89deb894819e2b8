package core_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/config"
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
