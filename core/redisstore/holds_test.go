package redisstore_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/ban"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/internal/counting/lowered"
	"github.com/ratelimit/ratelimit/core/internal/counting/notice"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

func slots(n int, length string) string {
	return fmt.Sprintf("{onStoreFailure: deny, policies: {p: {concurrent: %d, key: identity, lease: %s}}}", n, length)
}

func TestLeasesAgreeWithGo(t *testing.T) {
	t.Parallel()
	limittest.TestAgreement(t, lease.Holders, on(redistest.Start(t)), 2000)
}

func TestBansAgreeWithGo(t *testing.T) {
	t.Parallel()
	limittest.TestAgreement(t, ban.Algorithm, on(redistest.Start(t)), 2000)
}

func TestMarksClaimsAndPausesAgreeWithGo(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for _, a := range []*algorithm.Algorithm{lowered.Algorithm, notice.Algorithm, ban.Pause} {
		limittest.TestAgreement(t, a, redisstore.Store{URL: server.URL(), Prefix: a.Name, Timeout: patient}, 2000)
	}
}

func TestLoginsOnTwoServers(t *testing.T) {
	t.Parallel()
	shared := redisstore.Store{URL: "redis://" + redistest.StartProxy(t, redistest.Start(t).Addr, 4*time.Millisecond).Addr, Timeout: patient}
	var servers [2]http.Handler
	for i := range servers {
		s := start(t, shared, "{onStoreFailure: deny, default: [{rate: 10/15 minutes, countStatus: 401}]}")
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
	holder, other := start(t, shared, slots(3, "1s")), start(t, shared, slots(3, "1s"))
	first := holder.take("ann", "p")
	holder.take("ann", "p")
	for range 50 {
		time.Sleep(100 * time.Millisecond)
		require.EqualValues(t, 1, other.left("ann", "p"))
	}
	free := func(want int64) func() bool {
		return func() bool {
			d, _ := other.Peek(context.Background(), user("ann"), "p")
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
	assert.EqualValues(t, 3, other.left("ann", "p"))
}

func TestRenewalsComeInBatches(t *testing.T) {
	t.Parallel()
	server, clock := redistest.Start(t), clockwork.NewFakeClock()
	s := start(t, on(server), slots(1, "1h"), func(cfg *core.Config) { cfg.Clock = clock })
	for round := range 10 {
		require.Equal(t, map[core.Outcome]int{core.Allowed: 1000}, parallel(1000, func(i int) core.Decision { return s.take(fmt.Sprint(round, "/", i), "p") }))
	}
	calls, writes := server.ScriptCalls(), server.Calls("pexpire")
	clock.Advance(30 * time.Minute)
	redistest.Await(t, "the renewals", func() bool { return server.Calls("pexpire")-writes >= 10_000 })
	assert.LessOrEqual(t, server.ScriptCalls()-calls, 20)
	clock.Advance(45 * time.Minute)
	other := start(t, on(server), slots(1, "1h"), func(cfg *core.Config) { cfg.Clock = clock })
	assert.Equal(t, core.Rejected, other.take("9/999", "p").Outcome, "the store has the slot, beyond its first lease")
}

func TestReleasingIsOneTripThatNobodyWaitsFor(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := start(t, on(server), slots(1, "1h"))
	d := s.take("ann", "p")
	calls := server.ScriptCalls()
	server.Pause()
	released := make(chan struct{})
	go func() {
		d.Release(t.Context())
		close(released)
	}()
	select {
	case <-released:
	case <-time.After(patient / 2):
		assert.Fail(t, "Release waits for the store")
	}
	server.Resume()
	redistest.Await(t, "the release", func() bool { return len(server.Keys()) == 0 })
	assert.Equal(t, 1, server.ScriptCalls()-calls)
}
