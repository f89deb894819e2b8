package core_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
)

// The tests in this file run in synctest's bubble, where the engine's clock and the
// system's move together, and only while everybody waits.

// bubble is an engine in one.
type bubble struct {
	*core.Engine
	t   *testing.T
	log *testlog.Log
}

func inABubble(t *testing.T, file string, test func(*testing.T, bubble)) {
	synctest.Test(t, func(t *testing.T) {
		cfg, log := parse(t, file), &testlog.Log{}
		cfg.Clock = clockwork.NewRealClock()
		cfg.Logger = log.Logger()
		test(t, bubble{start(t, cfg), t, log})
	})
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// call is one that may be waiting. Its status is zero until it has ended.
type call struct {
	status atomic.Int64
	leave  context.CancelFunc
}

func (b bubble) begin(run func(context.Context) int) *call {
	ctx, leave := context.WithCancel(b.t.Context())
	c := &call{leave: leave}
	go func() { c.status.Store(int64(run(ctx))) }()
	synctest.Wait()
	return c
}

func (b bubble) wait(s core.Subject, policies ...string) *call {
	return b.begin(func(ctx context.Context) int {
		d, _ := b.Wait(ctx, s, policies...)
		return d.Status()
	})
}

func (b bubble) send(h http.Handler, peer string) *call {
	return b.begin(func(ctx context.Context) int {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", http.NoBody)
		r.RemoteAddr = peer + ":1"
		h.ServeHTTP(w, r)
		return w.Code
	})
}

func statuses(calls ...*call) (all []int) {
	for _, c := range calls {
		all = append(all, int(c.status.Load()))
	}
	return all
}

func count(status int, calls []*call) int {
	return len(slices.DeleteFunc(statuses(calls...), func(s int) bool { return s != status }))
}

func TestWaitFollowsAReload(t *testing.T) {
	inABubble(t, "policies: {p: {rate: 2/hour, key: identity}}", func(t *testing.T, b bubble) {
		calls := []*call{b.wait(user("ann"), "p"), b.wait(user("ann"), "p"), b.wait(user("ann"), "p")}
		require.NoError(t, b.Reload(parse(t, "policies: {p: {rate: 900/hour, key: identity}}")))
		calls = append(calls, b.wait(user("ann"), "p"))
		assert.Equal(t, []int{200, 200, 0, 200}, statuses(calls...), "other terms are not stuck behind the old")
		pass(time.Second)
		assert.Equal(t, []int{200}, statuses(calls[2]))
	})
}

func TestMiddlewareFollowsNewTerms(t *testing.T) {
	const file = "policies: {perIp: 100/minute, p: {rate: 1/minute, key: identity, wait: 1m, plans: {pro: 9/minute}}}\ndefault: "
	for name, change := range map[string]func(bubble, *atomic.Pointer[string]) error{
		"a plan": func(_ bubble, plan *atomic.Pointer[string]) error {
			plan.Store(new("pro"))
			return nil
		},
		"an override": func(b bubble, _ *atomic.Pointer[string]) error {
			_, err := b.Override(b.t.Context(), core.Override{Policy: "p", Identity: "ann", Rate: "9/minute", For: time.Hour})
			return err
		},
		"a reset":                        func(b bubble, _ *atomic.Pointer[string]) error { return b.Reset(b.t.Context(), user("ann"), "p") },
		"a reload that drops the policy": func(b bubble, _ *atomic.Pointer[string]) error { return b.Reload(parse(b.t, file+"perIp")) },
	} {
		t.Run(name, func(t *testing.T) {
			inABubble(t, file+"[perIp, p]", func(t *testing.T, b bubble) {
				var plan atomic.Pointer[string]
				plan.Store(new(""))
				identify := func(*http.Request) core.Identity { return core.Identity{ID: "ann", Plan: *plan.Load()} }
				last := refadapter.Wrap(adapter.Limit(b.Engine, "perIp"), nil, nil, ok)
				h := before(b.Engine, refadapter.Wrap(adapter.AfterAuth(b.Engine, true), nil, identify, last))
				b.send(h, "192.0.2.1")
				pass(time.Second)
				waiting := b.send(h, "192.0.2.1")
				require.Equal(t, []int{0}, statuses(waiting))

				require.NoError(t, change(b, &plan))
				pass(time.Second)
				assert.Equal(t, []int{200}, statuses(waiting))
				assert.EqualValues(t, 98, left(t, b.Engine, core.Subject{IP: netip.MustParseAddr("192.0.2.1")}, "perIp"), "each is charged once")
			})
		})
	}
}

func TestAChangeReachesTheMiddleOfASharedLine(t *testing.T) {
	const file = "policies: {p: {rate: 1/hour, key: 'attr:org', plans: {pro: %d/hour}}}"
	for want, change := range map[int]func(bubble) error{
		429: func(b bubble) error {
			_, err := b.Block(b.t.Context(), core.Override{Identity: "bob", For: time.Hour})
			return err
		},
		200: func(b bubble) error { return b.Reload(parse(b.t, fmt.Sprintf(file, 900))) },
	} {
		inABubble(t, fmt.Sprintf(file, 1), func(t *testing.T, b bubble) {
			var calls []*call
			for _, id := range []string{"ann", "ann", "bob", "cid"} {
				plan := map[string]string{"bob": "pro"}[id]
				calls = append(calls, b.wait(core.Subject{Identity: core.Identity{ID: id, Plan: plan, Attrs: map[string]string{"org": "acme"}}}, "p"))
			}
			require.NoError(t, change(b))
			pass(1500 * time.Millisecond)
			assert.Equal(t, []int{200, 0, want, 0}, statuses(calls...))
		})
	}
}

func TestACheapWaiterGoesWhenADearOneLeaves(t *testing.T) {
	inABubble(t, "policies: {p: {rate: 10/10s, algorithm: token-bucket}}", func(t *testing.T, b bubble) {
		b.wait(core.Subject{Cost: 7}, "p")
		dear, cheap := b.wait(core.Subject{Cost: 10}, "p"), b.wait(core.Subject{Cost: 2}, "p")
		pass(200 * time.Millisecond)
		require.Equal(t, []int{0, 0}, statuses(dear, cheap))
		dear.leave()
		pass(0)
		assert.Equal(t, []int{429, 200}, statuses(dear, cheap))
	})
}

func TestOneClientCannotFillASharedLine(t *testing.T) {
	for _, own := range []string{"5/minute", "{rate: 5/minute, wait: 20s}", "{concurrent: 5}"} {
		inABubble(t, "default: ["+own+", {rate: 1/second, key: global, wait: 20s}]", func(t *testing.T, b bubble) {
			h := before(b.Engine, ok)
			b.send(h, "192.0.2.99")
			var greedy, others []*call
			for range 30 {
				greedy = append(greedy, b.send(h, "192.0.2.1"))
			}
			for i := range 6 {
				others = append(others, b.send(h, fmt.Sprint("198.51.100.", i)))
			}
			assert.Equal(t, 25, count(429, greedy), "%s: at once", own)
			pass(12 * time.Second)
			assert.Equal(t, 5, count(200, greedy), own)
			assert.Equal(t, 6, count(200, others), own)
		})
	}
}

func TestTheLongestLineGivesWay(t *testing.T) {
	const file = `
policies:
  failures: {rate: 10/15 minutes, key: network, countStatus: 401}
  p: {rate: 1/second, key: identity}
default: failures`
	inABubble(t, file, func(t *testing.T, b bubble) {
		h := before(b.Engine, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if r.RemoteAddr == "198.51.100.1:1" {
				time.Sleep(100 * time.Millisecond)
			} else {
				<-r.Context().Done()
			}
		}))
		var stalled, office []*call
		for network := range 10 {
			for range 1010 {
				stalled = append(stalled, b.send(h, fmt.Sprint("203.0.", network, ".1")))
			}
		}
		require.Zero(t, count(429, stalled), "all places are taken")

		for range 30 {
			office = append(office, b.send(h, "198.51.100.1"))
		}
		unrelated := []*call{b.wait(user("ann"), "p"), b.wait(user("ann"), "p")}
		assert.Equal(t, 21, count(429, stalled))
		assert.Equal(t, []int{0, 429}, statuses(stalled[10], stalled[1009]), "the newest gives way")
		assert.Equal(t, 1, b.log.Count("too many requests are waiting"))
		pass(time.Second)
		assert.Equal(t, 30, count(200, office))
		assert.Equal(t, 2, count(200, unrelated))
	})
}

// lineModel is who waits for one counter, by plan and in order of arrival.
type lineModel struct {
	bubble
	*rand.Rand
	algorithm string
	waiting   map[string][]modelWaiter
}

type modelWaiter struct {
	*call
	subject core.Subject
}

func (m *lineModel) file() string {
	return fmt.Sprintf("policies: {p: {rate: %d/10s, algorithm: %s, key: identity, plans: {pro: %d/10s}}}", 5+m.IntN(5), m.algorithm, 10+m.IntN(5))
}

func TestALineAgainstAModel(t *testing.T) {
	for seed := range uint64(100) {
		algorithms := []string{"fixed-window", "sliding-window", "moving-window", "token-bucket", "elastic-window"}
		m := &lineModel{Rand: rand.New(rand.NewPCG(seed, 24)), algorithm: algorithms[seed%5], waiting: map[string][]modelWaiter{}}
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inABubble(t, m.file(), func(_ *testing.T, b bubble) {
				m.bubble = b
				for range 100 {
					m.step()
					m.check()
				}
			})
		})
	}
}

func (m *lineModel) step() {
	plan := []string{"", "pro"}[m.IntN(2)]
	line := m.waiting[plan]
	event := m.IntN(12)
	switch {
	case event < 6:
		s := core.Subject{Identity: core.Identity{ID: "ann", Plan: plan}, Cost: 1 + m.Int64N(5)}
		m.waiting[plan] = append(line, modelWaiter{m.wait(s, "p"), s})
		if m.algorithm == "token-bucket" { // a smaller plan's request forgives what the larger one lacks
			pass(time.Second)
		}
	case event < 8 && len(line) > 0:
		i := m.IntN(len(line))
		line[i].leave()
		m.waiting[plan] = slices.Delete(line, i, i+1)
		pass(0)
	case event == 8:
		require.NoError(m.t, m.Reload(parse(m.t, m.file())))
		pass(time.Second)
	case event == 9:
		require.NoError(m.t, m.Reset(m.t.Context(), user("ann"), "p"))
		pass(0)
	case event == 10:
		_, err := m.Override(m.t.Context(), core.Override{Policy: "p", Identity: "ann", Rate: fmt.Sprint(15+m.IntN(5), "/10s"), For: 2 * time.Second})
		require.NoError(m.t, err)
		pass(time.Second)
		m.check()
		pass(2 * time.Second) // it ends, which changes the terms again
	default:
		pass(time.Duration(m.IntN(4000)) * time.Millisecond)
	}
}

// check drops those that have passed.
func (m *lineModel) check() {
	fitting := 0
	for plan, line := range m.waiting {
		for len(line) > 0 && line[0].status.Load() == http.StatusOK {
			line = line[1:]
		}
		m.waiting[plan] = line
		for _, w := range line {
			require.Zero(m.t, w.status.Load(), "it has overtaken an equal, or was rejected")
		}
		if len(line) > 0 && m.fits(line[0].subject) {
			fitting++
		}
	}
	// Under an override both plans are on one rate, so one may be behind the other's first.
	if m.overridden() && len(m.waiting[""]) > 0 && len(m.waiting["pro"]) > 0 {
		fitting--
	}
	require.LessOrEqual(m.t, fitting, 0, "it is its turn, and it would fit")
}

func (m *lineModel) fits(s core.Subject) bool {
	d, err := m.Peek(m.t.Context(), s, "p")
	require.NoError(m.t, err)
	return d.Allowed()
}

func (m *lineModel) overridden() bool {
	all, err := m.Overrides(m.t.Context())
	require.NoError(m.t, err)
	return len(all) > 0
}

func TestHangingUpAsTheTermsChangeEarnsNothing(t *testing.T) {
	const policies = `
policies:
  a: {rate: 9/hour, key: identity}
  p: {rate: 2/minute, key: global, algorithm: token-bucket, burst: 1, wait: 1m, stage: after-auth}
  q: {rate: 9/hour, key: identity}
`
	inABubble(t, policies+"default: [a, p]", func(t *testing.T, b bubble) {
		var hangUp atomic.Pointer[context.CancelFunc]
		identify := func(r *http.Request) core.Identity {
			if leave := hangUp.Load(); leave != nil && strings.HasPrefix(r.RemoteAddr, "192.0.2.3:") {
				(*leave)()
			}
			return core.Identity{ID: r.RemoteAddr}
		}
		h := refadapter.Wrap(adapter.AfterAuth(b.Engine, true), nil, identify, ok)
		b.send(h, "192.0.2.1")
		b.send(h, "192.0.2.2")
		pass(100 * time.Millisecond)
		last := b.send(h, "192.0.2.3")
		require.Equal(t, []int{0}, statuses(last))

		hangUp.Store(&last.leave)
		pass(450 * time.Millisecond) // the first in line has just had its turn
		require.NoError(t, b.Reload(parse(t, policies+"default: [q]")))
		pass(time.Second)
		assert.Equal(t, []int{429}, statuses(last))
	})
}
