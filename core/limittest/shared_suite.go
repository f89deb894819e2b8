package limittest

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/core"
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
	left := remaining(t)
	if left(all[0].Take(t.Context(), core.Subject{}, "a")) != left(all[1].Peek(t.Context(), core.Subject{}, "a")) {
		t.Skip("engines on this store share no counters")
	}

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
