package limittest

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// testCombinations draws files with every feature, and puts the same random events to
// a service on the store and to one in memory. Both must say the same, and each
// rejection must be fair and its wait true.
func testCombinations(t *testing.T, newStore NewStore) {
	for seed, loaded := uint64(0), 0; loaded < 25; seed++ {
		file := model{rand.New(rand.NewPCG(seed, 4))}.combination()
		cfg, err := config.Parse("limits.yaml", []byte(file))
		if err != nil {
			continue
		}
		loaded++
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			got, want := newWorld(t, cfg, newStore(t), seed), newWorld(t, cfg, memstore.Store{}, seed)
			want.operated = got.operated
			var history strings.Builder
			for range 40 {
				event := want.next(t, file)
				fmt.Fprintln(&history, event)
				require.Equal(t, event, got.next(t, file), "%s%s", file, &history)
			}
		})
	}
}

func (m model) combination() string {
	file := fmt.Sprintf("onStoreFailure: %s\npolicies:\n  busy: {rate: 100000/day, key: global, prefetch: true}\n", m.pick("deny", "allow"))
	file += fmt.Sprintf("  slots: {concurrent: %d, key: %s, lease: 1h, %s}\n", 1+m.IntN(2), m.pick("ip", "identity"), m.pick("", "wait: 1ms", "shadow: true"))
	for i, name := range []string{"a", "b", "c"} {
		file += fmt.Sprintf("  %s: {rate: %d/%d minutes, key: %s", name, 1+m.IntN(5), 1+i, m.pick("ip", "identity", "identity", "global"))
		for _, option := range []string{
			m.pick("", "", "align: true, timezone: Asia/Kolkata", "anchored: true", "algorithm: "+m.pick("sliding-window", "moving-window", "token-bucket")),
			m.pick("", "", "wait: 3s", "countStatus: 401, wait: 1ms", "settle: true", "prefetch: true"),
			m.pick("", "", "", "ban: [2m, 10m]", "ban: 30s", "shadow: true", "notifyAt: 50%"),
			m.pick("", "", fmt.Sprintf("plans: {pro: %s}", m.pick(fmt.Sprintf("7/%d minutes", 1+i), "off", "{soft: true}"))),
		} {
			if option != "" {
				file += ", " + option
			}
		}
		file += "}\n"
	}
	return file + "default: " + m.pick("[a, b, c, slots]", "[busy, a, b]", "[slots, busy, c, a]") + "\n"
}

// world is a service, and the events that happen to it.
type world struct {
	model
	http.Handler
	engine *core.Engine
	clock  impatientClock
	down   atomic.Bool
	// operated says that the store keeps overrides.
	operated bool
	inner    string
}

// impatientClock jumps to the end of each wait.
type impatientClock struct{ *clockwork.FakeClock }

func (c impatientClock) NewTimer(d time.Duration) clockwork.Timer {
	defer c.Advance(d)
	return c.FakeClock.NewTimer(d)
}

// failing is a store that a world can switch off.
type failing struct {
	store.Store
	store.Leaser
	world *world
}

type failingCounters struct {
	store.Counters
	world *world
}

func (s failing) Open(env store.Env) (store.Counters, error) {
	counters, err := s.Store.Open(env)
	overrides, ok := counters.(store.OverrideLog)
	s.world.operated = ok
	if !ok {
		return failingCounters{counters, s.world}, err
	}
	return struct {
		failingCounters
		store.OverrideLog
	}{failingCounters{counters, s.world}, overrides}, err
}

func (c failingCounters) Apply(ctx context.Context, verb store.Verb, ops []store.Op) error {
	if c.world.down.Load() {
		return errSwitchedOff
	}
	return c.Counters.Apply(ctx, verb, ops)
}

func newWorld(t *testing.T, cfg core.Config, s store.Store, seed uint64) *world {
	w := &world{model: model{rand.New(rand.NewPCG(seed, 5))}, clock: impatientClock{clockwork.NewFakeClockAt(start)}}
	cfg.Store = failing{Store: s, world: w}
	cfg.Clock = w.clock
	cfg.Logger = slog.New(slog.DiscardHandler)
	if _, inMemory := s.(memstore.Store); inMemory {
		cfg.Store = switchedStore{down: &w.down}
		w.operated = true
	}
	w.engine = newEngine(t, cfg)
	app := exampleApp(w.engine)
	app.Identify = func(r *http.Request) core.Identity { return anchored(identify(r)) }
	app.Routes[9].Handle = func(x Exchange) { // a second request while this one holds its slots and charges
		if x.Request.URL.RawQuery != "" {
			w.inner = w.send(step{Req: "GET /api/me", User: identify(x.Request).ID})
		}
		replyAsTold(x)
	}
	w.Handler, _ = plainAdapter(app)
	return w
}

func anchored(id core.Identity) core.Identity {
	id.Anchor = start.Add(time.Duration(len(id.ID)) * 7 * time.Second)
	return id
}

func (w *world) send(s step) string {
	res := s.send(w)
	_, violated, _ := strings.Cut(strings.TrimSpace(res.Body.String()), "violated-policies")
	return fmt.Sprint(res.Code, " ", res.Header().Get("Retry-After"), violated)
}

// next makes one event happen, and tells what came of it.
func (w *world) next(t *testing.T, file string) string {
	w.clock.Advance(time.Duration(w.IntN(15)) * time.Second)
	user := w.pick("ann", "bert")
	plan := w.pick("", "", "pro")
	policy := w.pick("a", "b", "c")
	request := step{Req: w.pick("GET /api/me", "GET /api/me?nested"), User: user, Plan: plan, Reply: w.pick("", "401"), Settle: w.pick("", "0", "2")}
	who := core.Subject{IP: netip.MustParseAddr("192.0.2.1"), Identity: anchored(core.Identity{ID: user, Plan: plan})}
	switch event := w.pick("request", "request", "request", "request", "take", "take", "burst", "operator", "reset", "outage"); event {
	case "take":
		return fmt.Sprint(event, " ", who.Identity, w.take(t, who, file))
	case "burst":
		return fmt.Sprint(event, " ", who.Identity, " ", policy, " ", w.burst(t, who, policy))
	case "operator":
		return w.operate(t, user, policy)
	case "reset":
		return fmt.Sprint(event, " ", who.Identity, " ", policy, " ", w.engine.Reset(t.Context(), who, policy))
	case "outage":
		w.down.Store(true)
		defer func() {
			w.down.Store(false)
			w.clock.Advance(time.Second)
			_, _ = w.engine.Usage(t.Context(), who) // which finds the store back
		}()
		fallthrough
	default:
		w.inner = ""
		return fmt.Sprint(event, " ", request.Req, " ", who.Identity, " ", request.Reply, "/", request.Settle, ": ", w.send(request), ", inside ", w.inner)
	}
}

func (w *world) take(t *testing.T, who core.Subject, file string) string {
	ctx := t.Context()
	used := func() (all []int64) {
		d, _ := w.engine.Peek(ctx, who, "a", "b", "c")
		for q := range d.Quotas() {
			all = append(all, q.Used)
		}
		return all
	}
	before := used()
	d, err := w.engine.Take(ctx, who, "a", "b", "c")
	require.NoError(t, err)
	d.Release(ctx)
	if d.Allowed() || d.Blocked() {
		return fmt.Sprint(" ", d.Outcome, d.RetryAfter)
	}
	require.Equal(t, before, used(), "a rejection spends nothing\n%s", file)
	if d.RetryAfter > time.Second {
		admittedAfter := func(wait time.Duration) bool {
			w.clock.Advance(wait)
			again, _ := w.engine.Peek(ctx, who, "a", "b", "c")
			return again.Allowed()
		}
		require.False(t, admittedAfter(d.RetryAfter-time.Second), "the wait of %v is too long\n%s", d.RetryAfter, file)
		require.True(t, admittedAfter(time.Second), "the wait of %v is too short\n%s", d.RetryAfter, file)
	}
	return fmt.Sprint(" ", d.Outcome, d.RetryAfter)
}

func (w *world) burst(t *testing.T, who core.Subject, policy string) int64 {
	var admitted atomic.Int64
	var wg sync.WaitGroup
	decisions := make([]core.Decision, 12)
	for i := range decisions {
		wg.Go(func() {
			decisions[i], _ = w.engine.Take(t.Context(), who, "busy", policy)
			if decisions[i].Allowed() {
				admitted.Add(1)
			}
		})
	}
	wg.Wait()
	for i := range decisions {
		decisions[i].Release(t.Context())
	}
	return admitted.Load()
}

func (w *world) operate(t *testing.T, user, policy string) string {
	o := core.Override{Identity: user, Policy: policy, Units: 2, For: 24 * time.Hour, Rate: fmt.Sprintf("4/%d minutes", policy[0]-'a'+1)}
	name := w.pick("block", "override", "grant")
	if name == "block" {
		o.For = 20 * time.Second
	}
	if !w.operated {
		return name
	}
	verbs := map[string]func(context.Context, core.Override) (core.Override, error){"block": w.engine.Block, "override": w.engine.Override, "grant": w.engine.Grant}
	_, err := verbs[name](t.Context(), o)
	return fmt.Sprint(name, " ", user, " ", policy, " ", err)
}
