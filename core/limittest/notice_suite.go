package limittest

import (
	"fmt"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
)

// customer is one whose notices are collected.
type customer struct {
	t       *testing.T
	engine  *core.Engine
	clock   *clockwork.FakeClock
	subject core.Subject
	notices []core.Event
}

func newCustomer(t *testing.T, newStore NewStore, p core.Policy) *customer {
	c := &customer{t: t, clock: clockwork.NewFakeClockAt(start), subject: core.Subject{Identity: core.Identity{ID: "ann"}}}
	p.Key = []string{"identity"}
	c.engine = newEngine(t, core.Config{
		Policies: map[string]core.Policy{"p": p}, Store: newStore(t), OnStoreFailure: core.FailDeny, Clock: c.clock,
		Observer: core.Observer{Threshold: func(e core.Event) { c.notices = append(c.notices, e) }},
	})
	return c
}

func (c *customer) take(cost int64) core.Decision {
	c.subject.Cost = cost
	d, err := c.engine.Take(c.t.Context(), c.subject, "p")
	require.NoError(c.t, err)
	return d
}

func (c *customer) takeUntilRefused(cost int64) {
	for c.take(cost).Allowed() {
		continue
	}
}

// told returns the notices since the last call.
func (c *customer) told() (all []string) {
	for _, e := range c.notices {
		all = append(all, fmt.Sprintf("%d%% at %d", e.Percent, e.Used))
	}
	c.notices = nil
	return all
}

func testNotices(t *testing.T, newStore NewStore) {
	hundred := core.Policy{Rate: "100/month", Align: true, NotifyAt: []int{80, 100}, Plans: map[string]core.Plan{
		"more": {Rate: "110/month"}, "big": {Rate: "1000/month"},
	}}
	t.Run("a refusal reaches the limit", func(t *testing.T) {
		c := newCustomer(t, newStore, hundred)
		c.take(101) // which is no call that a higher use would have refused
		c.takeUntilRefused(7)
		assert.Equal(t, start.AddDate(0, 1, 0), c.notices[0].PeriodEnd)
		assert.Equal(t, []string{"80% at 84", "100% at 98"}, c.told())

		c.clock.Advance(time.Hour)
		c.takeUntilRefused(1)
		assert.Empty(t, c.told())
	})
	t.Run("and no share below it", func(t *testing.T) {
		c := newCustomer(t, newStore, hundred)
		c.take(30)
		c.take(75)
		c.take(50)
		assert.Equal(t, []string{"100% at 30", "80% at 80"}, c.told())
	})
	t.Run("again after a reset, and in the next period", func(t *testing.T) {
		c := newCustomer(t, newStore, hundred)
		c.take(90)
		require.NoError(t, c.engine.Reset(t.Context(), c.subject, "p"))
		c.take(91)
		c.clock.Advance(31 * 24 * time.Hour)
		c.take(92)
		assert.Equal(t, []string{"80% at 90", "80% at 91", "80% at 92"}, c.told())
	})
	t.Run("not again after a refund", func(t *testing.T) {
		c := newCustomer(t, newStore, hundred)
		require.NoError(t, c.take(90).Cancel(t.Context()))
		c.take(90)
		assert.Equal(t, []string{"80% at 90"}, c.told())
	})
	t.Run("a smaller plan", func(t *testing.T) {
		c := newCustomer(t, newStore, hundred)
		c.subject.Identity.Plan = "big"
		c.take(300)
		c.subject.Identity.Plan = ""
		c.take(1)
		assert.Equal(t, []string{"80% at 300", "100% at 300"}, c.told())
	})
	t.Run("a larger plan", func(t *testing.T) {
		c := newCustomer(t, newStore, hundred)
		c.take(80)
		c.take(15)
		c.subject.Identity.Plan = "more"
		c.take(1)
		assert.Equal(t, []string{"80% at 80"}, c.told(), "the use has stayed above the share")
		c.subject.Identity.Plan = "big"
		c.take(704)
		assert.Equal(t, []string{"80% at 800"}, c.told())
	})
	t.Run("a window without an end", func(t *testing.T) {
		c := newCustomer(t, newStore, core.Policy{Rate: "10/hour", Algorithm: "token-bucket", NotifyAt: []int{100}})
		for range 20 {
			c.takeUntilRefused(1)
			c.clock.Advance(6 * time.Minute)
		}
		assert.Equal(t, start.Add(2*time.Hour), c.notices[1].PeriodEnd)
		assert.Len(t, c.told(), 2)
	})
	t.Run("estimates", func(t *testing.T) { testNoticesOfEstimates(t, withLeases(newStore)) })
	t.Run("estimates of the whole limit", func(t *testing.T) { testNoticesOfLargeEstimates(t, withLeases(newStore)) })
}

func testNoticesOfEstimates(t *testing.T, newStore NewStore) {
	c := newCustomer(t, newStore, core.Policy{Rate: "10000/month", Settle: true, NotifyAt: []int{80}})
	for range 85 {
		require.NoError(t, c.take(1000).Settle(t.Context(), 100))
	}
	assert.Equal(t, []string{"80% at 8000"}, c.told())
}

func testNoticesOfLargeEstimates(t *testing.T, newStore NewStore) {
	c := newCustomer(t, newStore, core.Policy{Rate: "1000/month", Settle: true, Soft: true, NotifyAt: []int{100}})
	var open []core.Decision
	for range 5 {
		open = append(open, c.take(1000))
	}
	for _, d := range open {
		require.NoError(t, d.Settle(t.Context(), 10))
	}
	hungUp := c.take(1000)
	hungUp.Release(t.Context())
	require.NoError(t, hungUp.Settle(t.Context(), 10))
	assert.Empty(t, c.told())
}
