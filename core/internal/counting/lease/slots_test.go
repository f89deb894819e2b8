package lease_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/crowd"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/servertest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

func TestMain(m *testing.M) { servertest.Main(m) }

func slots(n int, length string) string {
	return fmt.Sprintf("{onStoreFailure: deny, policies: {p: {concurrent: %d, key: identity, lease: %s}}}", n, length)
}

func TestLoginsOnTwoServers(t *testing.T) {
	t.Parallel()
	shared := redisstore.Store{URL: "redis://" + redistest.StartProxy(t, redistest.Start(t).Addr, 4*time.Millisecond).Addr, Timeout: servertest.Patient}
	var servers [2]http.Handler
	for i := range servers {
		s := servertest.Start(t, shared, "{onStoreFailure: deny, default: [{rate: 10/15 minutes, countStatus: 401}]}")
		servers[i] = refadapter.Wrap(adapter.BeforeAuth(s.Engine), nil, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if time.Sleep(30 * time.Millisecond); r.URL.Path == "/wrong" {
				w.WriteHeader(http.StatusUnauthorized)
			}
		}))
	}
	logins := func(n int, path string, want int) (got int64) {
		var wg sync.WaitGroup
		for i := range n {
			wg.Go(func() {
				w := httptest.NewRecorder()
				if servers[i%2].ServeHTTP(w, httptest.NewRequest(http.MethodPost, path, http.NoBody)); w.Code == want {
					atomic.AddInt64(&got, 1)
				}
			})
		}
		wg.Wait()
		return got
	}
	assert.EqualValues(t, 30, logins(30, "/right", 200))
	assert.EqualValues(t, 10, logins(200, "/wrong", 401))
}

func TestASlotOutlastsItsLeaseAndARestart(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	shared := redisstore.Store{URL: server.URL(), Timeout: time.Second}
	holder, other := servertest.Start(t, shared, slots(3, "1s")), servertest.Start(t, shared, slots(3, "1s"))
	first := holder.TakeAs("ann", "p")
	holder.TakeAs("ann", "p")
	for range 50 {
		time.Sleep(100 * time.Millisecond)
		require.EqualValues(t, 1, other.Left("ann", "p"))
	}
	free := func(want int64) func() bool {
		return func() bool {
			d, _ := other.Peek(context.Background(), servertest.User("ann"), "p")
			for q := range d.Quotas() {
				return q.Remaining == want
			}
			return false
		}
	}
	server.Kill()
	first.Release(t.Context())
	server.Restart()
	redistest.Await(t, "the slot that is still held", free(2))
	require.NoError(t, holder.Close())
	assert.EqualValues(t, 3, other.Left("ann", "p"))
}

func TestRenewalsComeInBatches(t *testing.T) {
	t.Parallel()
	server, clock := redistest.Start(t), clockwork.NewFakeClock()
	s := servertest.Start(t, servertest.On(server), slots(1, "1h"), func(cfg *core.Config) { cfg.Clock = clock })
	for round := range 10 {
		require.Equal(t, map[core.Outcome]int{core.Allowed: 1000}, crowd.Outcomes(1000, func(i int) core.Decision { return s.TakeAs(fmt.Sprint(round, "/", i), "p") }))
	}
	calls, writes := server.ScriptCalls(), server.Calls("pexpire")
	clock.Advance(30 * time.Minute)
	redistest.Await(t, "the renewals", func() bool { return server.Calls("pexpire")-writes >= 10_000 })
	assert.LessOrEqual(t, server.ScriptCalls()-calls, 20)
	clock.Advance(45 * time.Minute)
	other := servertest.Start(t, servertest.On(server), slots(1, "1h"), func(cfg *core.Config) { cfg.Clock = clock })
	assert.Equal(t, core.Rejected, other.TakeAs("9/999", "p").Outcome, "the store has the slot, beyond its first lease")
}

func TestReleasingIsOneTripThatNobodyWaitsFor(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := servertest.Start(t, servertest.On(server), slots(1, "1h"))
	d := s.TakeAs("ann", "p")
	calls := server.ScriptCalls()
	server.Pause()
	released := make(chan struct{})
	go func() {
		d.Release(t.Context())
		close(released)
	}()
	select {
	case <-released:
	case <-time.After(servertest.Patient / 2):
		assert.Fail(t, "Release waits for the store")
	}
	server.Resume()
	redistest.Await(t, "the release", func() bool { return len(server.Keys()) == 0 })
	assert.Equal(t, 1, server.ScriptCalls()-calls)
}

const threeSlots = "policies: {p: {concurrent: 3, key: identity}}"

var threeThenRejected = []core.Outcome{core.Allowed, core.Allowed, core.Allowed, core.Rejected}

func TestAServerNeverHoldsMoreSlotsThanTheLimit(t *testing.T) {
	t.Parallel()
	t.Run("taken in an outage", func(t *testing.T) {
		server := redistest.Start(t)
		s := servertest.Start(t, servertest.ByDefault(server), threeSlots)
		s.TakeAs("connects", "p")
		server.Kill()
		require.Equal(t, threeThenRejected, s.Outcomes(4, "ann"))
		server.Restart()
		redistest.Await(t, "the store to be back", func() bool {
			d := s.TakeAs("ann", "p")
			require.False(t, d.Allowed())
			return !servertest.IsLocal(d)
		})
		assert.EqualValues(t, 3, servertest.Stored(t, server, threeSlots, "ann").Used)
	})
	t.Run("lost by the store", func(t *testing.T) {
		server := redistest.Start(t)
		const file = "policies: {p: {concurrent: 3, key: identity, lease: 1h}, calls: {rate: 9/hour, key: identity}}"
		s := servertest.Start(t, servertest.ByDefault(server), file)
		require.Equal(t, threeThenRejected, s.Outcomes(4, "ann"))
		server.Restart()
		assert.Zero(t, s.Left("ann", "p"))
		assert.Equal(t, map[core.Outcome]int{core.Rejected: 20}, crowd.Outcomes(20, func(int) core.Decision { return s.TakeAs("ann", "p", "calls") }))
		assert.EqualValues(t, 9, s.Left("ann", "calls"), "a rejection spends nothing")
		witness := servertest.Start(t, servertest.On(server), file)
		redistest.Await(t, "the slots to be written again", func() bool {
			d, _ := witness.Peek(t.Context(), servertest.User("ann"), "p")
			return slices.Collect(d.Quotas())[0].Used == 3
		})
	})
}

func TestAnIdleServerWritesItsSlotsAfterAnOutage(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	const file = "policies: {p: {concurrent: 3, key: identity, lease: 1h}}"
	s := servertest.Start(t, servertest.ByDefault(server), file)
	s.Outcomes(2, "ann")
	server.Kill()
	redistest.Await(t, "the outage to be noticed", func() bool { return s.Log.Count("the store is down") == 1 })
	server.Restart()
	witness := servertest.Start(t, servertest.On(server), file)
	redistest.Await(t, "the slots", func() bool { return witness.Left("ann", "p") == 1 })
}

func TestCloseUnderTrafficLeavesNoSlot(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	far := redisstore.Store{URL: "redis://" + redistest.StartProxy(t, server.Addr, 4*time.Millisecond).Addr, Timeout: servertest.Patient}
	for range 5 {
		s := servertest.Start(t, far, threeSlots)
		var taken atomic.Int64
		var wg sync.WaitGroup
		for range 32 {
			wg.Go(func() {
				for {
					if _, err := s.Take(t.Context(), servertest.User(fmt.Sprint(taken.Add(1))), "p"); err != nil {
						return
					}
				}
			})
		}
		redistest.Await(t, "traffic", func() bool { return taken.Load() > 200 })
		require.NoError(t, s.Close())
		wg.Wait()
		require.Empty(t, server.Keys())
	}
}
