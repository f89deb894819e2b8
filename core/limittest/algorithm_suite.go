package limittest

import (
	"cmp"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/randomrule"
	"github.com/ratelimit/ratelimit/core/store"
)

// episode is the number of steps taken under one set of rules.
const episode = 100

// TestAlgorithm checks on seeded random steps that an algorithm keeps the
// contract: it is pure, its numbers are in range, and its waits are exact.
func TestAlgorithm(t *testing.T, a *algorithm.Algorithm) {
	for seed := range uint64(200) {
		random := randomrule.New(seed)
		r, now := random.Rule(a, random.Interval()), random.Start()
		var s algorithm.State
		for range episode {
			now += random.Elapse(r.Interval, true)
			cost, log := random.Cost(r), slices.Clone(s.Log)
			must := func(ok bool, what string) {
				if !ok {
					require.Failf(t, what, "seed %d: rule %+v, state %+v, now %d, cost %d", seed, *r, s, now, cost)
				}
			}
			must(!a.Step(r, s, now, 0).Write, "a cost of zero asks for a write")
			out := a.Step(r, s, now, cost)
			must(slices.Equal(log, s.Log), "the step changed the stored log")
			must(out.Remaining >= 0 && out.Remaining <= r.Capacity, "Remaining is out of range")
			must(out.Write || !out.Allowed, "an admitted cost is not written")
			if out.Write {
				must(out.Expires > now, "the written state has expired already")
				must(inRange(out.State.Record) && !slices.ContainsFunc(out.State.Log, func(r algorithm.Record) bool { return !inRange(r) }), "the state is out of range")
				s = out.State
			}
			s.Log = slices.Clip(s.Log) // so that the probes below append to copies
			must(a.Step(r, s, now+out.Wait, cost).Allowed, "the cost does not fit after Wait")
			must(out.Wait == 0 && out.Allowed || !a.Step(r, s, now+out.Wait-1, cost).Allowed, "the cost fits before Wait is over")
			if out.Remaining < r.Capacity {
				must(a.Step(r, s, now+out.Reset, 0).Remaining > out.Remaining, "Remaining has not grown after Reset")
				must(a.Step(r, s, now+out.Reset-1, 0).Remaining == out.Remaining, "Remaining grows before Reset is over")
			}
			if out.Write {
				must(a.Step(r, s, out.Expires, cost).Result == a.Step(r, algorithm.State{}, out.Expires, cost).Result, "the state still matters after Expires")
			}
			if a.Adjust != nil && out.Allowed {
				back := a.Adjust(r, s, now, out.Stamp, -cost)
				must(back.Allowed && back.Remaining == out.Remaining+cost, "a refund does not return the charge")
			}
		}
	}
}

func inRange(r algorithm.Record) bool {
	return min(r.Time, r.Count, r.Extra) >= 0 && max(r.Time, r.Count, r.Extra) < 1<<53
}

// TestAgreement checks that a store answers at least the given number of seeded
// random steps exactly as the algorithm's Go steps do, with clocks that jump and
// the extremes of limit and interval. On Redis, that compares Lua with Go.
func TestAgreement(t *testing.T, a *algorithm.Algorithm, s store.Store, steps int) {
	require.NoError(t, s.Check(a))
	m := &mirror{t: t}
	algorithms := algorithm.Builtin()
	if !slices.Contains(algorithms, a) {
		algorithms = append(algorithms, a)
	}
	var err error
	m.counters, err = s.Open(store.Env{Now: m.now.Load, ClockSet: true, Logger: slog.New(slog.DiscardHandler), Algorithms: algorithms})
	require.NoError(t, err)
	defer func() { require.NoError(t, m.counters.Close()) }()
	for seed := uint64(0); m.steps < steps; seed++ {
		m.runEpisode(a, seed)
	}
}

// softAlgorithms are those that the engine gives a soft rule.
var softAlgorithms = []*algorithm.Algorithm{algorithm.FixedWindow, algorithm.SlidingWindow, lease.Holders}

// mirror applies each call to a store and to plain variables.
type mirror struct {
	t        *testing.T
	counters store.Counters
	now      atomic.Int64
	steps    int
}

// mirrored is one counter as the mirror knows it.
type mirrored struct {
	id      uint64
	rule    *algorithm.Rule
	state   algorithm.State
	expires int64
	stamps  []int64
	// newRule says that the rule has changed since the state was written.
	newRule bool
}

func (m *mirror) runEpisode(a *algorithm.Algorithm, seed uint64) {
	random := randomrule.New(seed)
	interval := random.Interval()
	counters := 1 + random.IntN(16)
	grain := int64(1)
	if seed%2 == 1 { // few counters and a coarse clock, to land on the edges of windows
		interval = 1000
		counters = 1 + random.IntN(2)
		grain = 250
	}
	all := make([]*mirrored, counters)
	for i := range all {
		all[i] = &mirrored{id: random.Uint64(), rule: random.Rule(a, interval), stamps: []int64{0}}
	}
	m.now.Store(random.Start() / grain * grain)
	for range episode {
		step := random.Elapse(interval, true) / grain * grain
		if step < 0 {
			m.resetExpired(seed, all)
		}
		m.now.Add(step)

		verb := []store.Verb{store.Take, store.Take, store.Take, store.Take, store.Peek, store.Adjust}[random.IntN(6)]
		if verb == store.Adjust && a.Adjust == nil {
			verb = store.Take
		}
		ops := make([]store.Op, len(all))
		for i, c := range all {
			if random.IntN(50) == 0 { // a change of plan
				changed := *random.Rule(a, c.rule.Interval)
				changed.Interval, changed.Align = c.rule.Interval, c.rule.Align
				changed.Soft = slices.Contains(softAlgorithms, a) && random.IntN(2) == 0
				c.rule = &changed
				c.newRule = true
			}
			ops[i] = store.Op{Cost: random.Cost(c.rule) * random.Pick(0, 1, 1, 1, 1, 1, 1, 1), Shadow: random.IntN(len(all)) > 0}
			if verb == store.Adjust {
				ops[i].Cost *= random.Pick(-1, -1, 1)
				ops[i].Stamp = c.stamps[max(len(c.stamps)-1-random.IntN(4), 0)]
			}
			ops[i].Rule = c.rule
			if verb == store.Adjust && ops[i].Cost > 0 && random.IntN(2) == 0 {
				m.backdate(&ops[i], random.Int64N(interval)/grain*grain, random.Int64N(2*interval)/grain*grain)
			}
		}
		m.resetExpired(seed, slices.DeleteFunc(slices.Clone(all), func(c *mirrored) bool { return !c.newRule }))
		m.apply(seed, verb, all, ops)
	}
}

// backdate makes an Adjust's delta use that was counted some time ago, and lasted for a while.
func (m *mirror) backdate(op *store.Op, ago, lasts int64) {
	rule := *op.Rule
	op.Stamp = m.now.Load() - ago
	rule.UsedUntil = op.Stamp + lasts
	rule.UsedAt = op.Stamp + ago/2
	op.Rule = &rule
}

// resetExpired comes before the clock goes back, or another rule is applied. A store may or
// may not have dropped those counters, which could then be live again.
func (m *mirror) resetExpired(seed uint64, all []*mirrored) {
	var expired []*mirrored
	for _, c := range all {
		if c.expires != 0 && c.expires <= m.now.Load() {
			expired = append(expired, c)
		}
	}
	if len(expired) > 0 {
		m.apply(seed, store.Reset, expired, make([]store.Op, len(expired)))
	}
}

func (m *mirror) apply(seed uint64, verb store.Verb, counters []*mirrored, ops []store.Op) {
	for i, c := range counters {
		ops[i].Counter = c.id
		ops[i].Key = []byte("key")
		ops[i].Rule = cmp.Or(ops[i].Rule, c.rule)
		ops[i].Refundable = true
	}
	want := slices.Clone(ops)
	for i, c := range counters {
		want[i].Loaded = c.state
	}
	store.Compute(verb, want, m.now.Load())
	require.NoError(m.t, m.counters.Apply(m.t.Context(), verb, ops))

	for i, c := range counters {
		require.NoError(m.t, ops[i].Err)
		out := want[i].Outcome
		agrees := out.Result == ops[i].Outcome.Result && out.Debt == ops[i].Outcome.Debt && want[i].Now == ops[i].Now
		if verb != store.Reset && !agrees {
			require.Failf(m.t, "the store disagrees", "seed %d, verb %d, rule %+v\nwant %+v\ngot  %+v at %d", seed, verb, *c.rule, want[i], ops[i].Outcome.Result, ops[i].Now)
		}
		if out.Write {
			c.state = out.State
			c.newRule = false
			c.expires = out.Expires
			c.stamps = append(c.stamps, out.Stamp)
			if out.Expires <= m.now.Load() {
				c.state = algorithm.State{}
				c.expires = 0
			}
		}
	}
	if verb != store.Reset {
		m.steps += len(ops)
	}
}
