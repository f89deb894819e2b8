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
	assert.JSONEq(t, `{"daily": {"limit": 100, "used": 5, "resetSeconds": 82800}, "monthly": {"limit": 1000, "used": 5, "resetSeconds": 2624400}}`, usage(""))

	rig.Clock.Advance(time.Hour)
	assert.Equal(t, []int{202, 202, 202, 429}, e2e.Statuses(4, func() e2e.Response { return report("ann") }))
	assert.Equal(t, fmt.Sprint(22*3600), report("ann").Header.Get("Retry-After"), "until midnight in Bratislava")
	assert.Contains(t, usage("pro"), `"monthly":{"limit":1000000,"resetSeconds":2620800,"used":80}`, "an upgrade keeps what was used")

	rig.Exhaust(core.Subject{Identity: core.Identity{Attrs: map[string]string{"org": "acme"}, Anchor: subscribed["acme"]}}, "monthly")
	res := items("bob", "")
	assert.Contains(t, res.Body, `"violated-policies":["monthly"]`, "colleagues share the organisation's quota")
	assert.Equal(t, fmt.Sprint(30*86400+8*3600), res.Header.Get("Retry-After"), "until 31 January, 09:00")
	assert.Equal(t, 200, items("bob", "pro").Status)

	assert.Contains(t, e2e.Get(t, url+"/metrics").Body, `ratelimit_decisions_total{outcome="rejected",policy="daily",route="POST /api/reports"} 2`)
}

func TestUsageIsUnavailableInAnOutage(t *testing.T) {
	a := app{secret: []byte(secret), metrics: prommetrics.New()}
	rig := limittest.New(t, "limits.yaml")
	url := e2e.Serve(t, rig.Engine, a.routes)
	rig.FailStore()
	assert.Equal(t, 200, e2e.Get(t, url+"/api/items", bearer(t, secret, "ann", "")).Status)
	assert.Equal(t, 503, e2e.Get(t, url+"/usage", bearer(t, secret, "ann", "")).Status)
	rig.RestoreStore()
	assert.Contains(t, e2e.Get(t, url+"/usage", bearer(t, secret, "ann", "")).Body, `"used":1`)
}

func TestTwoCustomersAreBilledByTheirOwnMonths(t *testing.T) {
	mails := make(chan string, 8)
	a := app{secret: []byte(secret), metrics: prommetrics.New(), notify: func(message string) { mails <- message }}
	rig := limittest.New(t, "limits.yaml", config.Edit(a.observe))
	url := e2e.Serve(t, rig.Engine, a.routes)
	customer := func(org, plan string) core.Identity {
		return core.Identity{ID: "boss of " + org, Plan: plan, Attrs: map[string]string{"org": org}, Anchor: subscribed[org]}
	}
	acme, globex := customer("acme", ""), customer("globex", "enterprise")
	get := func(id core.Identity, path string) e2e.Response {
		token, err := a.sign(id)
		require.NoError(t, err)
		return e2e.Get(t, url+path, "Authorization: Bearer "+token)
	}

	rig.Clock.Advance(45 * 24 * time.Hour) // 15 February
	rig.Exhaust(core.Subject{Identity: acme}, "monthly")
	rig.Exhaust(core.Subject{Identity: globex}, "monthly")
	for _, want := range []string{"acme has used 80%", "acme has used 100%", "globex has used 80%", "globex has used 100%"} {
		assert.Contains(t, <-mails, want)
	}
	assert.Equal(t, fmt.Sprint(13*86400+9*3600), get(acme, "/api/items").Header.Get("Retry-After"), "February has no 31st")
	assert.Equal(t, "1", get(globex, "/api/items").Header.Get("Overage"))
	assert.Contains(t, get(globex, "/usage").Body, `"used":5000001`)

	rig.Clock.Advance((13*24 + 9) * time.Hour)
	assert.Equal(t, 200, get(acme, "/api/items").Status)
	assert.Equal(t, "2", get(globex, "/api/items").Header.Get("Overage"))
	rig.Clock.Advance((14*24 + 6) * time.Hour) // midnight of 15 March in Tokyo
	assert.Contains(t, get(globex, "/usage").Body, `"used":0`)
	assert.Empty(t, mails)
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

func TestTwoServersOnPostgreSQL(t *testing.T) {
	t.Setenv("DATABASE_URL", e2e.Postgres(t))
	t.Setenv("JWT_SECRET", secret)
	program, ann := e2e.Build(t, "."), bearer(t, secret, "ann", "pro")
	first, second := e2e.Start(t, program), e2e.Start(t, program)
	for _, url := range []string{first, second, first} {
		require.Equal(t, 200, e2e.Get(t, url+"/api/items", ann).Status)
	}
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Regexp(c, `"monthly":{[^}]*"used":3}`, e2e.Get(t, second+"/usage", ann).Body)
	}, 20*time.Second, 100*time.Millisecond)
}
