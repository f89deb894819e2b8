package redisstore_test

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/store"
)

// shuffling drops and cuts off records that it has only just added, as no
// built-in algorithm does, and reports a digest of its log.
var shuffling = &algorithm.Algorithm{
	Name: "shuffling", KeepsLog: true,
	Step: func(_ *algorithm.Rule, s algorithm.State, now, cost int64) (out algorithm.Outcome) {
		log := append(slices.Clip(s.Log[len(s.Log)/2:]), algorithm.Record{Count: now % 97}, algorithm.Record{Count: now % 89}, algorithm.Record{Count: cost % 83})
		log = log[(now+cost)%int64(len(log)):]
		log = append(log[:1+now/7%int64(len(log))], algorithm.Record{Count: 1}, algorithm.Record{Count: 2})
		for _, r := range log {
			out.Remaining = (out.Remaining*31 + r.Count) % 1e9
		}
		out.Allowed, out.Write, out.State.Log, out.Expires = true, cost > 0, log, now+1e14
		return out
	},
	Lua: `return function(_, log, now, cost)
  local function add(count) log.append({time = 0, count = count, extra = 0}) end
  log.drop(math.floor(log.length / 2))
  add(now % 97); add(now % 89); add(cost % 83)
  log.drop((now + cost) % log.length)
  log.keep(1 + math.floor(now / 7) % log.length)
  add(1); add(2)
  local digest = 0
  for i = 1, log.length do digest = (digest * 31 + log.get(i).count) % 1e9 end
  return {allowed = true, remaining = digest, write = cost > 0, expires = now + 1e14}
end`,
}

// Random numbers never land on these: a product above 2^53 that divides exactly,
// and the cap on one record's debt.
func TestLuaEdgesOfTheArithmetic(t *testing.T) {
	s, clock := on(redistest.Start(t)), clockwork.NewFakeClock()
	engine := start(t, s, "policies: {p: {rate: 900000000000/day, algorithm: token-bucket}}", func(cfg *core.Config) { cfg.Clock = clock })
	for _, want := range []int64{0, 3e11, 6e11} {
		d, err := engine.Take(t.Context(), core.Subject{Cost: 9e11}, "p")
		require.NoError(t, err)
		assert.Equal(t, want, slices.Collect(d.Quotas())[0].Remaining)
		clock.Advance(8 * time.Hour)
	}

	counters, err := s.Open(store.Env{Now: func() int64 { return 5e15 }, ClockSet: true, Algorithms: algorithm.Builtin()})
	require.NoError(t, err)
	defer func() { require.NoError(t, counters.Close()) }()
	ops := []store.Op{{Rule: &algorithm.Rule{Algorithm: algorithm.MovingWindow, Limit: 9, Capacity: 9, Interval: 1e6}, Stamp: 5e15}}
	for _, ops[0].Cost = range []int64{5, 1e12, -999_998} {
		require.NoError(t, counters.Apply(t.Context(), store.Adjust, ops))
	}
	assert.EqualValues(t, 7, ops[0].Outcome.Remaining)
}

func TestLuaEdgesOfALog(t *testing.T) {
	limittest.TestAgreement(t, shuffling, on(redistest.Start(t)), 2000)
}

// testLongLog changes charges all over a long log, and returns the most list
// commands that one call ran.
func testLongLog(t *testing.T, s store.Store, commands ...func() int) (most int) {
	var now atomic.Int64
	now.Store(1e15)
	counters, err := s.Open(store.Env{Now: now.Load, ClockSet: true, Algorithms: algorithm.Builtin()})
	require.NoError(t, err)
	defer func() { require.NoError(t, counters.Close()) }()
	rule := &algorithm.Rule{Algorithm: algorithm.MovingWindow, Limit: 10_000, Capacity: 10_000, Interval: 5000e3}
	var state algorithm.State
	var stamps []int64
	apply := func(verb store.Verb, cost, stamp int64) {
		got := []store.Op{{Rule: rule, Cost: cost, Stamp: stamp, Refundable: true, Loaded: state}}
		want := slices.Clone(got)
		store.Compute(verb, want, now.Load())
		require.NoError(t, counters.Apply(t.Context(), verb, got))
		require.Equal(t, want[0].Outcome.Result, got[0].Outcome.Result)
		if out := want[0].Outcome; out.Write {
			state, stamps = out.State, append(stamps, out.Stamp)
		}
	}
	random, ran := rand.New(rand.NewPCG(1, 2)), 0
	for step := range 5000 {
		now.Add(random.Int64N(3) * 1000)
		apply(store.Take, 1+random.Int64N(2), 0)
		for i := 0; step > 3000 && i < 2 && step%2 == 0; i++ {
			for _, count := range commands {
				ran = count()
			}
			apply(store.Adjust, random.Int64N(7)-4, stamps[random.IntN(len(stamps))])
			for _, count := range commands {
				most = max(most, count()-ran)
			}
			apply(store.Peek, 1+random.Int64N(rule.Limit), 0)
		}
		if step > 4000 {
			now.Add(2000) // the oldest records leave
		}
	}
	return most
}

func TestSettlingDoesNotRewriteTheLog(t *testing.T) {
	server := redistest.Start(t)
	most := testLongLog(t, on(server), func() int { return server.Calls("lindex", "lset", "rpush", "lrange", "lrem", "ltrim") })
	assert.Less(t, most, 150)
}
