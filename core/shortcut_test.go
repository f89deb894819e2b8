package core_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/refadapter"
	"github.com/ratelimit/ratelimit/core/store"
)

// Any store but the memory store itself takes the long way.
func TestShortcutChangesNothing(t *testing.T) {
	const file = `
headers: both
exempt: {ips: 192.0.2.9, identities: cy}
policies:
  ip: {rate: 9/10s, algorithm: %[1]s, cost: 2}
  user: {rate: 7/10s, algorithm: %[1]s, key: identity, plans: {pro: 12/10s, staff: off, tiny: 1/10s}}
default: [ip, user]
routes: {/dear: {use: user, cost: 3}, /own: {rate: 4/10s, algorithm: %[1]s}}`
	for _, a := range algorithm.Builtin() {
		random, clock := rand.New(rand.NewPCG(1, 2)), clockwork.NewFakeClock()
		pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
		var engines []*core.Engine
		var handlers []http.Handler
		for _, s := range []store.Store{nil, hookedStore{hook: func(context.Context, store.Verb, []store.Op) error { return nil }}} {
			cfg := parse(t, fmt.Sprintf(file, a.Name))
			cfg.Store, cfg.Clock, cfg.Logger = s, clock, slog.New(slog.DiscardHandler)
			e := start(t, cfg)
			identify := func(r *http.Request) core.Identity {
				return core.Identity{ID: r.Header.Get("User"), Plan: r.Header.Get("Plan")}
			}
			last := refadapter.Wrap(e.Limit("ip"), nil, nil, ok)
			engines, handlers = append(engines, e), append(handlers, before(e, refadapter.Wrap(e.AfterAuth(true), nil, identify, last)))
		}
		for step := range 3000 {
			clock.Advance(time.Duration(random.IntN(300)) * time.Millisecond)
			ip := netip.MustParseAddr(pick("192.0.2.1", "::ffff:192.0.2.1", "192.0.2.9", "2001:db8::1", "2001:db8::2"))
			id := core.Identity{ID: pick("ann", "cy", "", strings.Repeat("x", 65)), Plan: pick("", "", "pro", "staff", "tiny")}
			if random.IntN(2) == 0 {
				path, headers := pick("/", "/dear", "/own"), []string{"Peer: " + netip.AddrPortFrom(ip, 1).String(), "User: " + id.ID, "Plan: " + id.Plan}
				require.Equal(t, get(handlers[1], path, headers...), get(handlers[0], path, headers...), "%s, step %d", a.Name, step)
				continue
			}
			subject, policy := core.Subject{IP: ip, Identity: id, Cost: random.Int64N(5) * random.Int64N(4)}, pick("ip", "user", "3/10s")
			short, err := engines[0].Take(t.Context(), subject, policy)
			require.NoError(t, err)
			long, err := engines[1].Take(t.Context(), subject, policy)
			require.NoError(t, err)
			require.Equal(t, fmt.Sprint(long.Outcome, long.RetryAfter, quotas(long)), fmt.Sprint(short.Outcome, short.RetryAfter, quotas(short)), "%s, step %d", a.Name, step)
		}
	}
}
