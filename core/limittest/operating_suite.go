package limittest

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
)

func testBans(t *testing.T, newStore NewStore) {
	handler, engine, clock := serviceOn(t, newStore, "{policies: {p: {rate: 2/minute, ban: [5m, 1h]}}, default: p}", nil)
	breach := func(seconds string, length time.Duration) {
		t.Helper()
		require.Equal(t, []int{200, 200}, statuses(handler, step{}, 2))
		step{N: 3, Want: 429, Retry: seconds, Quota: `"p";r=0;t=` + seconds}.run(t, handler, clock, "the breach")
		clock.Advance(length - time.Second)
		step{Req: "POST /login", Want: 429, Retry: "1", Quota: `"p";r=0;t=1`}.run(t, handler, clock, "the last second")
		clock.Advance(time.Second)
	}
	breach("300", 5*time.Minute)
	breach("3600", time.Hour)
	breach("3600", time.Hour)
	clock.Advance(24 * time.Hour)
	breach("300", 5*time.Minute)
	require.Equal(t, []int{200, 200, 429}, statuses(handler, step{}, 3))
	require.NoError(t, engine.Reset(t.Context(), core.Subject{Request: step{}.request()}, "p"))
	breach("300", 5*time.Minute)
}

func testBanAndWindow(t *testing.T, newStore NewStore) {
	handler, _, clock := serviceOn(t, newStore, "default: [{rate: 1/week, ban: [5m, 20d]}]", nil)
	require.Equal(t, []int{200}, statuses(handler, step{}, 1))
	step{Want: 429, Retry: "604800"}.run(t, handler, clock, "the breach")
	clock.Advance(7*24*time.Hour - time.Minute)
	step{Want: 429, Retry: "60"}.run(t, handler, clock, "no further breach, as nothing was admitted")
	clock.Advance(time.Minute)
	assert.Equal(t, []int{200}, statuses(handler, step{}, 1))
}

func testOverrides(t *testing.T, newStore NewStore) {
	_, engine, clock := serviceOn(t, newStore, "policies: {p: {rate: 2/day, align: true, key: identity, plans: {pro: 3/day}}}", nil)
	ctx, ann := t.Context(), core.Subject{Identity: core.Identity{ID: "ann", Plan: "pro"}}
	admitted := func() (n int) {
		for range 10 {
			if d, _ := engine.Take(ctx, ann, "p"); d.Allowed() {
				n++
			}
		}
		return n
	}
	require.Equal(t, 3, admitted())
	_, err := engine.Override(ctx, core.Override{Policy: "p", Identity: "ann", Rate: "5/day", For: time.Hour})
	if err != nil && strings.Contains(err.Error(), "store.OverrideLog") {
		t.Skip("the store keeps no overrides")
	}
	require.NoError(t, err)
	assert.Equal(t, 2, admitted(), "an override keeps what was used")
	for _, id := range []string{"a", "a", "b"} {
		_, err = engine.Grant(ctx, core.Override{Policy: "p", Identity: "ann", Units: 2, ID: id})
		require.NoError(t, err)
	}
	assert.Equal(t, 4, admitted(), "grants add up, each once")
	clock.Advance(24 * time.Hour)
	assert.Equal(t, 3, admitted(), "all have ended")
	all, err := engine.Overrides(ctx)
	require.NoError(t, err)
	assert.Empty(t, all)
}

func testAttrsTogether(t *testing.T, newStore NewStore) {
	_, engine, _ := serviceOn(t, newStore, "policies: {p: {rate: 100/day, key: identity}}", nil)
	ctx := t.Context()
	allowed := func(attrs map[string]string) bool {
		d, err := engine.Take(ctx, core.Subject{Identity: core.Identity{ID: "ann", Attrs: attrs}}, "p")
		require.NoError(t, err)
		return d.Allowed()
	}
	both := map[string]string{"org": "free9", "model": "big"}
	_, err := engine.Block(ctx, core.Override{Attrs: both, For: time.Hour})
	if err != nil && strings.Contains(err.Error(), "store.OverrideLog") {
		t.Skip("the store keeps no overrides")
	}
	require.NoError(t, err)
	assert.False(t, allowed(both))
	assert.False(t, allowed(map[string]string{"org": "free9", "model": "big", "region": "eu"}))
	assert.True(t, allowed(map[string]string{"org": "acme", "model": "big"}), "another customer")
	assert.True(t, allowed(map[string]string{"org": "free9", "model": "small"}), "another model")
	assert.True(t, allowed(map[string]string{"org": "free9"}))

	lifted, err := engine.Lift(ctx, core.Override{Attrs: both})
	require.NoError(t, err)
	assert.Len(t, lifted, 1)
	assert.True(t, allowed(both))
}

func (s adapterSuite) blocks(t *testing.T) {
	handler, rig := s.build(t, parse(t, "{exempt: {ips: 192.0.2.9, identities: monitor}, routes: {/login: off, /ping: 9/hour}}"), nil)
	for _, o := range []core.Override{{IP: netip.MustParsePrefix("192.0.2.0/24")}, {IP: netip.MustParsePrefix("2001:db8::1/128")}, {Identity: "ann"}, {Attr: "org=evil"}} {
		o.For, o.Reason = time.Hour, "secret"
		_, err := rig.Engine.Block(t.Context(), o)
		require.NoError(t, err)
	}
	rig.Clock.Advance(time.Minute)
	w := step{}.send(handler)
	assert.Equal(t, "3540", w.Header().Get("Retry-After"))
	assert.JSONEq(t, `{"type": "https://iana.org/assignments/http-problem-types#abnormal-usage-detected", "title": "Abnormal Usage Detected",
		"status": 429, "detail": "This client is blocked. Try again in 3540 s."}`, w.Body.String())
	const other = "198.51.100.1"
	for i, c := range []step{
		{Req: "GET /users/7", Want: 429}, {Req: "POST /login", Want: 200}, {Peer: "192.0.2.9", Want: 200}, {Peer: other, Want: 200},
		{Peer: "2001:db8::2", Want: 429}, {Peer: "2001:db8:1::1", Want: 200},
		{Req: "GET /api/me", Peer: other, User: "ann", Want: 429}, {Req: "GET /api/me", Peer: other, User: "bob", Want: 200},
		{Req: "GET /api/me", Peer: other, User: "bob", Org: "evil", Want: 429}, {Req: "GET /api/me", Peer: other, User: "monitor", Org: "evil", Want: 200},
	} {
		assert.Equal(t, c.Want, c.send(handler).Code, i)
	}
	rig.Clock.Advance(59 * time.Minute)
	step{Want: 200, Quota: `"9/hour";r=8;t=3600`}.run(t, handler, rig.Clock, "a blocked request has spent nothing")
}
