package limittest

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
)

// testLocksBetweenEngines has several engines race for counters that do not exist yet, with
// stages that name them in opposite orders.
func testLocksBetweenEngines(t *testing.T, newStore NewStore) {
	const engines, callersEach, clients, limit = 4, 2, 40, 3
	policy := core.Policy{Rate: fmt.Sprint(limit, "/day"), Key: []string{"identity"}}
	cfg := core.Config{
		Policies: map[string]core.Policy{"a": policy, "b": policy},
		Store:    newStore(t), OnStoreFailure: core.FailDeny, Clock: clockwork.NewFakeClockAt(start),
	}
	var all []*core.Engine
	for range engines {
		all = append(all, newEngine(t, cfg))
	}
	skipUnlessShared(t, all[0], all[1], "a")

	stages := [][]string{{"a", "b"}, {"b", "a"}}
	for client := range clients {
		subject := core.Subject{Identity: core.Identity{ID: fmt.Sprint(client)}}
		var admitted atomic.Int64
		var callers sync.WaitGroup
		for i, engine := range slices.Repeat(all, callersEach) {
			callers.Go(func() {
				d, err := engine.Take(t.Context(), subject, stages[i%2]...)
				assert.NoError(t, err)
				assert.NotEqual(t, core.Unavailable, d.Outcome, "lock the counters in a fixed order")
				if d.Allowed() {
					admitted.Add(1)
				}
			})
		}
		callers.Wait()
		if !assert.EqualValues(t, limit, admitted.Load(), "lock the counters against all engines, absent ones too") {
			return
		}
	}
}

func skipUnlessShared(t *testing.T, one, other *core.Engine, policy string) {
	left := remaining(t)
	if left(one.Take(t.Context(), core.Subject{}, policy)) != left(other.Peek(t.Context(), core.Subject{}, policy)) {
		t.Skip("engines on this store share no counters")
	}
}

// testRefundAfterAnothersReset cancels a charge that was not open at the reset, and so was cleared by it.
func testRefundAfterAnothersReset(t *testing.T, newStore NewStore) {
	policies := map[string]core.Policy{
		"not aligned": {Rate: "1000/day"},
		"closed":      {Rate: "1000/day", Align: true, Settle: true},
	}
	for _, a := range algorithm.Builtin() {
		policies[a.Name] = core.Policy{Rate: "1000/day", Algorithm: a.Name, Align: a.HasAlign}
	}
	for name, p := range policies {
		t.Run(name, func(t *testing.T) {
			clock := clockwork.NewFakeClockAt(start)
			cfg := core.Config{Policies: map[string]core.Policy{"p": p}, Store: newStore(t), OnStoreFailure: core.FailDeny, Clock: clock}
			server, operator := newEngine(t, cfg), newEngine(t, cfg)
			skipUnlessShared(t, operator, server, "p")
			ctx, ann := t.Context(), core.Subject{Identity: core.Identity{ID: "ann"}}
			take := func(cost int64) core.Decision {
				d, err := server.Take(ctx, core.Subject{Identity: ann.Identity, Cost: cost}, "p")
				require.NoError(t, err)
				d.Release(ctx)
				remaining(t)(server.Peek(ctx, ann, "p")) // which tells the store that the charge is closed
				clock.Advance(time.Millisecond)
				return d
			}

			first := take(600)
			require.NoError(t, operator.Reset(ctx, ann, "p"))
			clock.Advance(time.Millisecond)
			later := take(300)
			require.NoError(t, first.Cancel(ctx))
			assert.EqualValues(t, 700, remaining(t)(operator.Peek(ctx, ann, "p")))

			require.NoError(t, later.Cancel(ctx))
			assert.EqualValues(t, 1000, remaining(t)(operator.Peek(ctx, ann, "p")), "a later charge still comes back")
		})
	}
}
