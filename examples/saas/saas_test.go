package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/prommetrics"
	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

const secret = "only for this test"

func bearer(t *testing.T, secret, user, plan string) string {
	token, err := app{secret: []byte(secret)}.sign(core.Identity{ID: user, Plan: plan, Attrs: map[string]string{"org": "acme"}})
	require.NoError(t, err)
	return "Authorization: Bearer " + token
}

func TestPlans(t *testing.T) {
	a := app{secret: []byte(secret), metrics: prommetrics.New()}
	rig := limittest.New(t, "limits.yaml", config.Edit(func(cfg *core.Config) { cfg.Observer = a.metrics.Observer() }))
	url := e2e.Serve(t, rig.Engine, a.routes)
	items := func(user, plan string) e2e.Response {
		return e2e.Get(t, url+"/api/items", bearer(t, secret, user, plan))
	}
	report := func(user string) e2e.Response {
		return e2e.Send(t, "POST", url+"/api/reports", "", bearer(t, secret, user, ""))
	}
	usage := func(plan string) string { return e2e.Get(t, url+"/usage", bearer(t, secret, "ann", plan)).Body }

	assert.Equal(t, 401, e2e.Get(t, url+"/api/items", bearer(t, "forged", "ann", "pro")).Status)
	assert.Equal(t, []int{200, 200, 200, 200, 200, 429}, e2e.Statuses(6, func() e2e.Response { return items("ann", "") }))
	assert.JSONEq(t, `{"daily": {"limit": 100, "remaining": 95}, "monthly": {"limit": 1000, "remaining": 995}}`, usage(""))

	rig.Clock.Advance(time.Hour)
	assert.Equal(t, []int{202, 202, 202, 429}, e2e.Statuses(4, func() e2e.Response { return report("ann") }))
	assert.Equal(t, fmt.Sprint(23*3600), report("ann").Header.Get("Retry-After"), "until midnight")
	assert.JSONEq(t, `{"daily": {"limit": 10000, "remaining": 9920}, "monthly": {"limit": 1000000, "remaining": 999920}}`, usage("pro"),
		"an upgrade keeps what was used")

	rig.Exhaust(core.Subject{Identity: core.Identity{Attrs: map[string]string{"org": "acme"}}}, "monthly")
	res := items("bob", "")
	assert.Contains(t, res.Body, `"violated-policies":["monthly"]`, "colleagues share the organisation's quota")
	assert.Equal(t, fmt.Sprint(31*86400-3600), res.Header.Get("Retry-After"), "until February")
	assert.Equal(t, 200, items("bob", "pro").Status)

	assert.Contains(t, e2e.Get(t, url+"/metrics").Body, `ratelimit_decisions_total{outcome="rejected",policy="daily",route="POST /api/reports"} 2`)
}

func TestTwoServersOnRedis(t *testing.T) {
	t.Setenv("JWT_SECRET", secret)
	t.Setenv("REDIS_URL", "redis://"+e2e.Redis(t).Addr)
	program := e2e.Build(t, ".")
	urls := []string{e2e.Start(t, program), e2e.Start(t, program)}
	for i, want := range []int{202, 202, 202, 202, 429, 429} {
		assert.Equal(t, want, e2e.Send(t, "POST", urls[i%2]+"/api/reports", "", bearer(t, secret, "ann", "")).Status)
	}
}
