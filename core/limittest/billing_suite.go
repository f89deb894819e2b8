package limittest

import (
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"
	_ "time/tzdata" // the suite must not depend on the system's files

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/deciding/period"
)

// testPeriods follows customers through the ends of periods, a year in all.
func testPeriods(t *testing.T, newStore NewStore) {
	random := rand.New(rand.NewPCG(15, 1))
	for _, name := range []string{"Europe/Bratislava", "Australia/Lord_Howe", "America/Havana", "Asia/Kolkata"} {
		zone, err := time.LoadLocation(name)
		require.NoError(t, err)
		for rate, p := range map[string]period.Period{"1/month": {Months: 1, Zone: zone}, "1/week": {Interval: 7 * 24 * time.Hour, Zone: zone}} {
			var s core.Subject
			if random.IntN(3) > 0 {
				s.Identity.Anchor = time.Date(2020+random.IntN(20), time.March, 28+random.IntN(4), 2, 30, 0, 0, zone)
			}
			t.Run(rate+" in "+name, func(t *testing.T) {
				engine, clock := engineOn(t, newStore, core.Policy{Rate: rate, Anchored: true, Timezone: name})
				for clock.Now().Year() == start.Year() {
					end := time.UnixMicro(p.Ends(clock.Now().UnixMicro(), s.Identity.Anchor)[1])
					d, _ := engine.Take(t.Context(), s, "p")
					require.True(t, d.Allowed(), "%s in %s at %v", rate, name, clock.Now())
					clock.Advance(end.Sub(clock.Now()) - time.Second)
					d, _ = engine.Take(t.Context(), s, "p")
					require.Equal(t, time.Second, d.RetryAfter, "%s in %s at %v", rate, name, clock.Now())
					clock.Advance(time.Second)
				}
			})
		}
	}
}

func testChangedAnchor(t *testing.T, newStore NewStore) {
	const day = 24 * time.Hour
	engine, clock := engineOn(t, newStore, core.Policy{Rate: "1/month", Anchored: true})
	take := func(date int) time.Duration {
		d, err := engine.Take(t.Context(), core.Subject{Identity: core.Identity{Anchor: start.AddDate(0, 0, date-1)}}, "p")
		require.NoError(t, err)
		return d.RetryAfter
	}
	clock.Advance(27 * day)
	require.Zero(t, take(28))
	assert.Equal(t, 31*day, take(28))
	assert.Equal(t, day, take(29), "the earlier end, and the same use")
	assert.Equal(t, day, take(31))
	clock.Advance(day)
	assert.Zero(t, take(29))
}

func testSoft(t *testing.T, newStore NewStore) {
	for _, a := range []string{"fixed-window", "sliding-window"} {
		t.Run(a, func(t *testing.T) {
			engine, _ := engineOn(t, newStore, core.Policy{Rate: "1000/day", Algorithm: a, Plans: map[string]core.Plan{"big": {Soft: true}}})
			var d core.Decision
			for _, cost := range []int64{900, 1200, 300} {
				d, _ = engine.Take(t.Context(), core.Subject{Identity: core.Identity{Plan: "big"}, Cost: cost}, "p")
				require.Equal(t, core.Allowed, d.Outcome, a)
			}
			q := slices.Collect(d.Quotas())[0]
			assert.Equal(t, []int64{1000, 2400, 0}, []int64{q.Limit, q.Used, q.Remaining}, a)
			d, _ = engine.Take(t.Context(), core.Subject{}, "p")
			assert.Equal(t, core.Rejected, d.Outcome, "a hard plan sees the same use")
		})
	}
}

func (s adapterSuite) overage(t *testing.T) {
	var used []int64
	handler, rig := s.build(t, parse(t, "default: [9/hour, {rate: 1/hour, soft: true, key: identity, name: p}]"), func(app *App) {
		app.Routes[9].Handle = func(x Exchange) {
			if x.Overage == nil {
				t.Skip("the adapter has no Overage")
			}
			for _, q := range x.Overage() {
				used = append(used, q.Used)
			}
		}
	})
	step{Req: "GET /api/me", User: "a", N: 3, Want: http.StatusOK, Quota: `"9/hour";r=6;t=3600, "p";r=0;t=3600`}.run(t, handler, rig.Clock, "the third")
	assert.Equal(t, []int64{2, 3}, used)

	withAndWithoutLaterStages(t, func(t *testing.T, mount func(*App)) {
		var quotas []int
		handler, _ := s.build(t, parse(t, "default: [600/minute, {rate: 1/hour, soft: true, shadow: true}]"), func(app *App) {
			mount(app)
			app.Routes[0].Handle = func(x Exchange) { quotas = append(quotas, len(x.Overage())) }
		})
		statuses(handler, step{}, 3)
		assert.Equal(t, []int{0, 1, 1}, quotas, "a shadow reports its overage too")
	})
}

func testRefundAfterReset(t *testing.T, newStore NewStore) {
	for _, a := range algorithm.Builtin() {
		for name, refund := range map[string]func(core.Decision) error{
			"settled":   func(d core.Decision) error { return d.Settle(t.Context(), 20) },
			"cancelled": func(d core.Decision) error { return d.Cancel(t.Context()) },
		} {
			t.Run(a.Name+", "+name, func(t *testing.T) {
				c := newCustomer(t, newStore, core.Policy{Rate: "1000/day", Algorithm: a.Name, Align: a.HasAlign, Settle: name == "settled"})
				c.take(1).Release(t.Context())
				first := c.take(600)
				require.NoError(t, c.engine.Reset(t.Context(), c.subject, "p"))
				first.Release(t.Context()) // as the end of its context does
				later := c.take(300)
				require.NoError(t, refund(first))
				kept := map[string]int64{"settled": 20}[name]
				assert.Equal(t, 700-kept, remaining(t)(c.engine.Peek(t.Context(), c.subject, "p")))

				require.NoError(t, later.Cancel(t.Context()))
				assert.Equal(t, 1000-kept, remaining(t)(c.engine.Peek(t.Context(), c.subject, "p")), "a later charge still comes back")
			})
		}
	}
}
