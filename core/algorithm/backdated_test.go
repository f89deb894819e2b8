package algorithm_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/randomrule"
	"github.com/ratelimit/ratelimit/core/store"
)

// backdate adds what another copy of the counter has been charged, as a store would.
func (c *counter) backdate(now, units int64, counted algorithm.Outcome) algorithm.Outcome {
	rule := *c.rule
	rule.UsedUntil = counted.Expires
	ops := []store.Op{{Rule: &rule, Loaded: c.state, Stamp: counted.Stamp, Cost: units}}
	store.Compute(store.Adjust, ops, now)
	c.commit(ops[0].Outcome)
	return ops[0].Outcome
}

func TestBackdatedUseIsAsIfItHadBeenCountedAtOnce(t *testing.T) {
	forEach(t, func(t *testing.T, a *algorithm.Algorithm) {
		for seed := range uint64(500) {
			random := randomrule.New(seed)
			rule := random.Rule(a, random.Interval())
			rule.Excess = algorithm.ExcessIsDebt
			if rule.Limit > rule.Interval {
				continue // a bucket's end is known only to the microsecond
			}
			now, cost := random.Start(), random.Cost(rule)
			counted := a.Step(rule, algorithm.State{}, now, cost)
			atOnce, late := counter{rule: rule, state: counted.State}, counter{rule: rule}

			now += random.Elapse(rule.Interval, false)
			late.backdate(now, cost, counted)
			require.Equal(t, rule.Capacity, late.take(max(now, counted.Expires), 0).Remaining, "seed %d", seed)
			for range 3 {
				left := atOnce.take(now, 0).Remaining
				require.LessOrEqual(t, late.take(now, 0).Remaining, left, "seed %d", seed)
				require.GreaterOrEqual(t, late.take(now+1, 0).Remaining, left, "seed %d", seed)
				now += random.Elapse(rule.Interval, false)
			}
		}
	})
}

// Two servers have each opened a window by themselves, and the later one is delivered first.
func TestAWindowBeginsWithItsOldestUse(t *testing.T) {
	for _, a := range []*algorithm.Algorithm{algorithm.FixedWindow, algorithm.ElasticWindow} {
		rule := &algorithm.Rule{Algorithm: a, Limit: 10, Capacity: 10, Interval: 10e6, MaxLockout: 10e6}
		c := counter{rule: rule}
		c.backdate(1e15+8e6, 3, a.Step(rule, algorithm.State{}, 1e15+5e6, 3))
		open := c.take(1e15+8e6, 2)
		assert.EqualValues(t, 2e6, c.backdate(1e15+8e6, 4, a.Step(rule, algorithm.State{}, 1e15, 4)).Reset, a.Name)

		refunded := c.adjust(1e15+9e6, open.Stamp, -1)
		assert.EqualValues(t, 2, refunded.Remaining, "a refund still finds its window")
		assert.Equal(t, open.Stamp, refunded.Stamp)
		assert.EqualValues(t, 9, c.take(1e15+10e6, 1).Remaining)
		assert.EqualValues(t, 9, c.adjust(1e15+11e6, open.Stamp, -1).Remaining, "but not the next")
	}
}

func TestARefundGoesOnToALogsEarlierRecords(t *testing.T) {
	c := counter{rule: &algorithm.Rule{Algorithm: algorithm.MovingWindow, Limit: 10, Capacity: 10, Interval: 10e6}}
	c.take(1e15, 2)
	c.take(1e15+2e6, 3)
	assert.EqualValues(t, 7, c.adjust(1e15+3e6, 1e15+1e6, -4).Remaining, "and never to later ones")
}

func TestBackdatedUsePutsNoBucketInDebt(t *testing.T) {
	rule := &algorithm.Rule{Algorithm: algorithm.TokenBucket, Limit: 10, Capacity: 10, Interval: 10e6}
	c := counter{rule: rule}
	usedUp := rule.Algorithm.Step(rule, algorithm.State{}, 1e15, 10)
	for range 3 { // three servers
		assert.Zero(t, c.backdate(1e15, 10, usedUp).Debt)
	}
	assert.True(t, c.take(1e15+1e6, 1).Allowed)

	settled := rule.Algorithm.Adjust(rule, usedUp.State, 1e15, usedUp.Stamp, 5)
	c = counter{rule: rule}
	assert.EqualValues(t, 5, c.backdate(1e15, 15, settled).Debt, "a settlement's debt is paid")
}

func TestBackdatedUseGoesBetweenALogsRecords(t *testing.T) {
	rule := &algorithm.Rule{Algorithm: algorithm.MovingWindow, Limit: 10, Capacity: 10, Interval: 10e6}
	c := counter{rule: rule}
	c.take(1e15, 1)
	c.take(1e15+6e6, 2)
	c.backdate(1e15+7e6, 4, rule.Algorithm.Step(rule, algorithm.State{}, 1e15+3e6, 4))
	for seconds, left := range map[int64]int64{9: 3, 10: 4, 13: 8, 16: 10} {
		assert.Equal(t, left, c.take(1e15+seconds*1e6, 0).Remaining, seconds)
	}
}
