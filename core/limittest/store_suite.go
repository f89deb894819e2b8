package limittest

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/outagemodel"
	"github.com/ratelimit/ratelimit/core/store"
)

// TestStore checks that a store gives the answers that all the others give.
func TestStore(t *testing.T, newStore NewStore) {
	t.Run("examples", func(t *testing.T) { TestExamples(t, plainAdapter, newStore) })
	t.Run("exact in parallel", func(t *testing.T) { testExact(t, plainAdapter, newStore) })
	t.Run("exact between engines", func(t *testing.T) { testLocksBetweenEngines(t, newStore) })
	for _, a := range algorithm.Builtin() {
		t.Run(a.Name, func(t *testing.T) {
			t.Run("agrees with Go", func(t *testing.T) { TestAgreement(t, a, newStore(t), 2000) })
			t.Run("peek and reset", func(t *testing.T) { testPeekAndReset(t, a, newStore) })
			t.Run("a late refund", func(t *testing.T) { testLateRefund(t, a, newStore) })
			for seed := range uint64(receiptSeeds) {
				t.Run(fmt.Sprint("receipts add up, seed ", seed), func(t *testing.T) { testReceiptsAddUp(t, a, newStore, seed) })
				t.Run(fmt.Sprint("receipts agree with memory, seed ", seed), func(t *testing.T) { testReceiptsAgree(t, a, newStore, seed) })
			}
		})
	}
	t.Run("periods", func(t *testing.T) { testPeriods(t, newStore) })
	t.Run("a changed anchor", func(t *testing.T) { testChangedAnchor(t, newStore) })
	t.Run("soft limits", func(t *testing.T) { testSoft(t, newStore) })
	t.Run("notices", func(t *testing.T) { testNotices(t, newStore) })
	t.Run("a refund from before a reset", func(t *testing.T) { testRefundAfterReset(t, withLeases(newStore)) })
	t.Run("another server's reset", func(t *testing.T) { testRefundAfterAnothersReset(t, withLeases(newStore)) })
	t.Run("bans", func(t *testing.T) { testBans(t, newStore) })
	t.Run("a ban and a longer window", func(t *testing.T) { testBanAndWindow(t, newStore) })
	t.Run("overrides", func(t *testing.T) { testOverrides(t, newStore) })
	t.Run("attributes together", func(t *testing.T) { testAttrsTogether(t, newStore) })
	t.Run("boards", func(t *testing.T) { testBoards(t, newStore) })
	t.Run("features combined", func(t *testing.T) { testCombinations(t, withLeases(newStore)) })
	t.Run("two servers in outages", func(t *testing.T) { outagemodel.Run(t, withLeases(newStore)(t), 0) })
	t.Run("parallel logins", func(t *testing.T) { testParallelLogins(t, withLeases(newStore)) })
	t.Run("downloads under way", func(t *testing.T) { testDownloadsUnderWay(t, withLeases(newStore)) })
	t.Run("a refunded window", func(t *testing.T) { testRefundedWindow(t, newStore) })
	t.Run("slots", func(t *testing.T) { testSlots(t, withLeases(newStore)) })
	t.Run("slots and rates", func(t *testing.T) { testSlotsAndRates(t, withLeases(newStore)) })
	t.Run("a new algorithm starts afresh", func(t *testing.T) { testSwitch(t, newStore) })
}

// withLeases skips a test on a store that keeps none.
func withLeases(newStore NewStore) NewStore {
	return func(t *testing.T) store.Store {
		s := newStore(t)
		if _, ok := s.(store.Leaser); !ok {
			t.Skip("the store is no store.Leaser")
		}
		return s
	}
}

func engineOn(t *testing.T, newStore NewStore, p core.Policy) (*core.Engine, *clockwork.FakeClock) {
	clock := clockwork.NewFakeClockAt(start)
	return newEngine(t, core.Config{
		Policies: map[string]core.Policy{"p": p}, Default: core.Use("p"),
		Store: newStore(t), OnStoreFailure: core.FailDeny, Clock: clock,
	}), clock
}

// remaining returns a function that reads the one policy's units off a decision.
func remaining(t *testing.T) func(core.Decision, error) int64 {
	return func(d core.Decision, err error) int64 {
		t.Helper()
		require.NoError(t, err)
		quotas := slices.Collect(d.Quotas())
		require.Len(t, quotas, 1)
		return quotas[0].Remaining
	}
}

func testPeekAndReset(t *testing.T, a *algorithm.Algorithm, newStore NewStore) {
	engine, _ := engineOn(t, newStore, core.Policy{Rate: "5/minute", Algorithm: a.Name, Key: []string{"identity"}})
	ctx, left := t.Context(), remaining(t)
	ann, bob := core.Subject{Identity: core.Identity{ID: "ann"}, Cost: 2}, core.Subject{Identity: core.Identity{ID: "bob"}}
	assert.EqualValues(t, 5, left(engine.Peek(ctx, ann, "p")))
	assert.EqualValues(t, 3, left(engine.Take(ctx, ann, "p")))
	assert.EqualValues(t, 3, left(engine.Peek(ctx, ann, "p")))
	assert.EqualValues(t, 1, left(engine.Take(ctx, ann, "p")))
	assert.EqualValues(t, 1, left(engine.Take(ctx, ann, "p")))
	assert.EqualValues(t, 4, left(engine.Take(ctx, bob, "p")))
	require.NoError(t, engine.Reset(ctx, ann, "p"))
	assert.EqualValues(t, 3, left(engine.Take(ctx, ann, "p")))
	assert.EqualValues(t, 4, left(engine.Peek(ctx, bob, "p")))
}

func testLateRefund(t *testing.T, a *algorithm.Algorithm, newStore NewStore) {
	engine, clock := engineOn(t, newStore, core.Policy{Rate: "5/minute", Algorithm: a.Name, Key: []string{"global"}, CountStatus: []string{"401"}})
	app := exampleApp(engine)
	ping(func(x Exchange) {
		clock.Advance(2 * time.Minute)
		assert.EqualValues(t, 0, remaining(t)(engine.Take(x.Request.Context(), core.Subject{Cost: 5}, "p")))
	})(&app)
	handler, _ := plainAdapter(app)
	require.Equal(t, http.StatusOK, step{}.send(handler).Code)
	assert.Equal(t, http.StatusTooManyRequests, step{}.send(handler).Code)
}

func testSwitch(t *testing.T, newStore NewStore) {
	engine, _ := engineOn(t, newStore, core.Policy{Rate: "5/minute"})
	for _, want := range []int64{3, 1} { // the second round finds each counter as it was left
		for _, a := range algorithm.Builtin() {
			cfg := engine.Config()
			cfg.Policies = map[string]core.Policy{"p": {Rate: "5/minute", Algorithm: a.Name}}
			require.NoError(t, engine.Reload(cfg))
			assert.Equal(t, want, remaining(t)(engine.Take(t.Context(), core.Subject{Cost: 2}, "p")), a.Name)
		}
	}
}
