package algorithm_test

import (
	"math/big"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/randomrule"
	"github.com/ratelimit/ratelimit/core/limittest"
)

func forEach(t *testing.T, test func(*testing.T, *algorithm.Algorithm)) {
	for _, a := range algorithm.Builtin() {
		t.Run(a.Name, func(t *testing.T) { test(t, a) })
	}
}

// counter is one key's state, committed as a store would.
type counter struct {
	rule  *algorithm.Rule
	state algorithm.State
}

func (c *counter) commit(out algorithm.Outcome) algorithm.Result {
	if out.Write {
		c.state = out.State
	}
	return out.Result
}

func (c *counter) take(now, cost int64) algorithm.Result {
	return c.commit(c.rule.Algorithm.Step(c.rule, c.state, now, cost))
}

func (c *counter) adjust(now, stamp, delta int64) algorithm.Result {
	return c.commit(c.rule.Algorithm.Adjust(c.rule, c.state, now, stamp, delta))
}

// The contract includes that waits are exact to the microsecond.
func TestContract(t *testing.T) { forEach(t, limittest.TestAlgorithm) }

func TestAgreesWithModel(t *testing.T) {
	forEach(t, func(t *testing.T, a *algorithm.Algorithm) {
		verdicts := map[bool]int{}
		for seed := range uint64(200) {
			random := randomrule.New(seed)
			c, now := counter{rule: random.Rule(a, random.Interval())}, random.Start()
			m := newModel(c.rule)
			for step := range 100 {
				now += random.Elapse(c.rule.Interval, true)
				cost := random.Cost(c.rule)
				fits := m.free(now).Cmp(whole(cost)) >= 0
				if fits {
					m.admit(now, cost)
				} else {
					m.reject(now)
				}
				free, got := m.free(now), c.take(now, cost)
				require.Equal(t, fits, got.Allowed, "seed %d, step %d", seed, step)
				require.Equal(t, max(new(big.Int).Div(free.Num(), free.Denom()).Int64(), 0), got.Remaining, "seed %d, step %d", seed, step)
				verdicts[fits]++
			}
		}
		assert.Greater(t, min(verdicts[true], verdicts[false]), 4000, "both verdicts are exercised")
	})
}

func TestClientWithinItsRateIsNeverRejected(t *testing.T) {
	forEach(t, func(t *testing.T, a *algorithm.Algorithm) {
		if a == algorithm.SlidingWindow {
			t.Skip("its estimate assumes that the previous window was used evenly")
		}
		for seed := range uint64(200) {
			random := randomrule.New(seed)
			c, now := counter{rule: random.Rule(a, random.Interval())}, random.Start()
			c.rule.Capacity = c.rule.Limit
			client := movingModel{Rule: &algorithm.Rule{Limit: c.rule.Limit, Interval: c.rule.Interval}}
			if c.rule.Align == algorithm.AlignMonth {
				client.Interval = 31 * 86400e6
			}
			for range 100 {
				now += random.Elapse(c.rule.Interval, false)
				if cost := random.Cost(c.rule); client.free(now).Cmp(whole(cost)) >= 0 {
					client.admit(now, cost)
					require.True(t, c.take(now, cost).Allowed, "seed %d", seed)
				}
			}
		}
	})
}

func TestAdjust(t *testing.T) {
	const t0, minute = 1_893_456_000_000_000, 60_000_000
	forEach(t, func(t *testing.T, a *algorithm.Algorithm) {
		fresh := func() *counter {
			return &counter{rule: &algorithm.Rule{Algorithm: a, Limit: 10, Capacity: 10, Interval: minute, MaxLockout: minute}}
		}

		c := fresh()
		stamp := c.take(t0, 4).Stamp
		c.take(t0, 2)
		assert.EqualValues(t, 9, c.adjust(t0+1, stamp, -5).Remaining, "a refund")
		assert.EqualValues(t, 10, c.adjust(t0+1, stamp, -99).Remaining, "never above capacity")

		c = fresh()
		assert.True(t, c.adjust(t0, c.take(t0, 4).Stamp, 16).Allowed, "never rejects")
		wait := map[*algorithm.Algorithm]int64{algorithm.SlidingWindow: 93e6, algorithm.TokenBucket: 66e6}[a]
		assert.Equal(t, max(wait, minute), c.take(t0, 1).Wait, "debt")

		c = fresh()
		stamp = c.take(t0, 4).Stamp
		c.take(t0+2*minute, 3)
		assert.EqualValues(t, 7, c.adjust(t0+2*minute, stamp, -4).Remaining, "a late refund is dropped")
		late := c.adjust(t0+2*minute, stamp, 5)
		assert.EqualValues(t, 2, late.Remaining, "a late charge lands now")
		assert.EqualValues(t, 7, c.adjust(t0+2*minute, late.Stamp, -5).Remaining, "and can be refunded")

		c = fresh()
		stamp = c.take(t0, 1).Stamp
		for range 2000 {
			c.adjust(t0, stamp, 1e12)
		}
		got := c.take(t0, 1)
		assert.False(t, got.Allowed)
		assert.Less(t, t0+got.Wait, int64(1<<53), "absurd debt stays in range")
		assert.GreaterOrEqual(t, got.Wait, int64(minute))
	})
}

func TestSlidingRefundReachesThePreviousWindow(t *testing.T) {
	c := counter{rule: &algorithm.Rule{Algorithm: algorithm.SlidingWindow, Limit: 10, Capacity: 10, Interval: 1000}}
	stamp := c.take(5000, 8).Stamp
	assert.EqualValues(t, 5, c.take(6500, 1).Remaining)
	assert.EqualValues(t, 7, c.adjust(6500, stamp, -4).Remaining)
}

func TestMovingLogHasOneRecordPerRequest(t *testing.T) {
	c := counter{rule: &algorithm.Rule{Algorithm: algorithm.MovingWindow, Limit: 100, Capacity: 100, Interval: 1000}}
	c.take(5000, 50)
	for range 200 {
		c.adjust(5001, c.take(5001, 1).Stamp, -1)
	}
	assert.Len(t, c.state.Log, 1)
}

func TestAdjustingByNothingOpensNoWindow(t *testing.T) {
	forEach(t, func(t *testing.T, a *algorithm.Algorithm) {
		rule := &algorithm.Rule{Algorithm: a, Limit: 10, Capacity: 10, Interval: 1000, MaxLockout: 1000}
		assert.False(t, a.Adjust(rule, algorithm.State{}, 9000, 5000, 0).Write)
	})
}

func TestSlidingWindowStartsOnItsEdge(t *testing.T) {
	c := counter{rule: &algorithm.Rule{Algorithm: algorithm.SlidingWindow, Limit: 10, Capacity: 10, Interval: 1000}}
	c.take(5000, 4)
	c.take(6000, 3)
	assert.Equal(t, algorithm.Record{Time: 6000, Count: 3, Extra: 4}, c.state.Record)
}

func TestDebtIsCapped(t *testing.T) {
	c := counter{rule: &algorithm.Rule{Algorithm: algorithm.FixedWindow, Limit: 10, Capacity: 10, Interval: 1000}}
	c.adjust(5000, c.take(5000, 1).Stamp, 2e15)
	assert.EqualValues(t, 1e15, c.state.Count)

	c = counter{rule: &algorithm.Rule{Algorithm: algorithm.MovingWindow, Limit: 10, Capacity: 10, Interval: 1000}}
	c.adjust(5000, c.take(5000, 1).Stamp, 1e12)
	c.adjust(5001, 1, 1e12)
	assert.Equal(t, []algorithm.Record{{Time: 5000, Count: 1e6, Extra: 1e6}, {Time: 5001, Count: 1e6, Extra: 2e6}}, c.state.Log)

	// The tokens missing times the interval are exactly 2^64.
	c = counter{rule: &algorithm.Rule{Algorithm: algorithm.TokenBucket, Limit: 1, Capacity: 1, Interval: 1 << 32}}
	assert.Positive(t, c.adjust(5000, c.take(5000, 1).Stamp, 1<<32-1).Reset)
}

func TestBucketRefunds(t *testing.T) {
	rule := &algorithm.Rule{Algorithm: algorithm.TokenBucket, Limit: 10, Capacity: 10, Interval: 1000}
	for _, c := range []struct {
		name       string
		now, delta int64
		want       algorithm.Record
	}{
		{"a part keeps the progress", 5050, -1, algorithm.Record{Time: 5050, Count: 19, Extra: 500}},
		{"a full bucket has none", 5050, -20, algorithm.Record{Time: 5050}},
		{"just before a full refill", 5999, -1, algorithm.Record{Time: 5999, Count: 10, Extra: 990}},
		{"after one", 6000, -1, algorithm.Record{Time: 5000, Count: 20}},
	} {
		bucket := counter{rule: rule, state: algorithm.State{Record: algorithm.Record{Time: 5000, Count: 20}}}
		bucket.adjust(c.now, 5000, c.delta)
		assert.Equal(t, c.want, bucket.state.Record, c.name)
	}
	assert.True(t, algorithm.TokenBucket.Adjust(rule, algorithm.State{}, 5000, 5001, -1).Write, "on a clock behind the charge")
}
