package core_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/adapter/httpadapter"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// A store that only wraps the memory store takes the long way.
func TestShortcutChangesNothing(t *testing.T) {
	const file = `
headers: %[2]s
exempt: {ips: 192.0.2.9, identities: cy}
policies:
  ip: {rate: 9/10s, algorithm: %[1]s, cost: 2}
  user: {rate: 7/10s, algorithm: %[1]s, key: identity, plans: {pro: 12/10s, staff: off, tiny: 1/10s}}
  shadow: {rate: 1/10s, shadow: true}
  pair: {rate: 2/10s, key: [ip, identity]}
  all: {rate: 3/10s, key: global}
  func: 3/10s
  refund: {rate: 2/10s, countStatus: 401}
  soft: {rate: 1/10s, soft: true}
  softShadow: {rate: 1/10s, soft: true, shadow: true}
default: [ip, user]
routes: {/dear: {use: user, cost: 3}, /own: {rate: 4/10s, algorithm: %[1]s}, /shadow: shadow, /pair: pair, /all: all, /func: func, /refund: refund,
  /soft: soft, /softShadow: softShadow}`
	for i := range 3 * len(algorithm.Builtin()) {
		a, middlewares := algorithm.Builtin()[i/3], 1+i%3
		random, clock := rand.New(rand.NewPCG(1, 2)), clockwork.NewFakeClock()
		pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
		var engines []*core.Engine
		var handlers []http.Handler
		for _, s := range []store.Store{nil, hookedStore{hook: func(context.Context, store.Verb, []store.Op) error { return nil }}} {
			cfg := parse(t, fmt.Sprintf(file, a.Name, []string{"ietf", "both"}[i%2]))
			cfg.Store, cfg.Clock, cfg.Logger = s, clock, slog.New(slog.DiscardHandler)
			cfg.Policies["func"] = core.Policy{Rate: "5/10s", CostFunc: func(core.Request) (int64, error) { return 2, nil }}
			e := start(t, cfg)
			engines, handlers = append(engines, e), append(handlers, mount(e, middlewares))
		}
		for step := range 3000 {
			clock.Advance(time.Duration(random.IntN(5)-1) * 125 * time.Millisecond)
			ip := netip.MustParseAddr(pick("192.0.2.1", "::ffff:192.0.2.1", "192.0.2.9", "2001:db8::1", "2001:db8::2"))
			id := core.Identity{ID: pick("ann", "cy", "", strings.Repeat("x", 65)), Plan: pick("", "", "pro", "staff", "tiny")}
			if random.IntN(2) == 0 {
				path, headers := pick("/", "/", "/dear", "/own", "/shadow", "/pair", "/all", "/func", "/refund", "/soft", "/softShadow"), []string{"Peer: " + netip.AddrPortFrom(ip, 1).String(), "User: " + id.ID, "Plan: " + id.Plan}
				require.Equal(t, get(handlers[1], path, headers...), get(handlers[0], path, headers...), "%s, step %d", a.Name, step)
				continue
			}
			subject := core.Subject{IP: ip, Identity: id, Cost: random.Int64N(6)*random.Int64N(4) - 1, Endpoint: pick("", "", "", "", "bad")}
			if random.IntN(3) == 0 {
				subject.IP = netip.Addr{}
			}
			if random.IntN(3) == 0 {
				subject.Request = httptest.NewRequest(http.MethodGet, "/", http.NoBody)
			}
			policy := pick("ip", "ip", "user", "user", "3/10s", "shadow", "pair", "all", "func")
			if random.IntN(4) == 0 {
				for _, e := range engines {
					d, _ := e.Take(t.Context(), subject, policy)
					require.NoError(t, d.Cancel(t.Context()))
				}
			}
			require.Equal(t, describeTake(engines[1], subject, policy), describeTake(engines[0], subject, policy), "%s, step %d", a.Name, step)
		}
	}
}

// mount puts one, two or three middlewares in front of a handler that tells its overage.
func mount(e *core.Engine, middlewares int) http.Handler {
	var h http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, adapter.Overage(r.Context())) })
	if middlewares >= 3 {
		h = refadapter.Wrap(adapter.Limit(e, "ip"), nil, nil, h)
	}
	if middlewares >= 2 {
		h = refadapter.Wrap(adapter.AfterAuth(e, true), nil, func(r *http.Request) core.Identity {
			return core.Identity{ID: r.Header.Get("User"), Plan: r.Header.Get("Plan")}
		}, h)
	}
	return before(e, h)
}

func describeTake(e *core.Engine, s core.Subject, policy string) string {
	d, err := e.Take(context.Background(), s, policy)
	w := httptest.NewRecorder()
	if err == nil && !d.Allowed() {
		httpadapter.Respond(w, httptest.NewRequest(http.MethodGet, "/", http.NoBody), d, nil)
	}
	return fmt.Sprint(err, d.Outcome, d.RetryAfter, quotas(d), w.Header())
}

func TestShortcutKeepsABusyClientFromEviction(t *testing.T) {
	e := start(t, core.Config{Policies: map[string]core.Policy{"p": {Rate: "10/hour", Key: []string{"identity"}}}, Store: memstore.Store{MaxKeys: 10}})
	for range 5 {
		describeTake(e, user("ann"), "p")
	}
	for n := range 100 {
		describeTake(e, core.Subject{Identity: core.Identity{ID: fmt.Sprint(n)}, Cost: 2}, "p")
	}
	assert.EqualValues(t, 5, left(t, e, user("ann"), "p"))
}

func TestACustomAlgorithmsPanicOnAKnownKeyIsABug(t *testing.T) {
	fragile := &algorithm.Algorithm{Name: "fragile", Step: func(r *algorithm.Rule, s algorithm.State, now, cost int64) algorithm.Outcome {
		if s.Count > 0 {
			panic("oops")
		}
		return algorithm.FixedWindow.Step(r, s, now, cost)
	}}
	cfg := parse(t, "default: {rate: 5/hour, algorithm: fragile}", config.WithAlgorithm(fragile))
	cfg.Logger = slog.New(slog.DiscardHandler)
	assert.Equal(t, []int{200, 500, 500}, codes(before(start(t, cfg), ok), 3, "/"))
}
