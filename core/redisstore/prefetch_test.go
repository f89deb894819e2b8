package redisstore_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

func prefetched(limit int) string {
	return fmt.Sprintf("{onStoreFailure: deny, policies: {p: {rate: %d/minute, align: true, key: identity, prefetch: true}}}", limit)
}

// drain has each server take until it is rejected, mostly for a busy key, and returns how often that was admitted.
func drain(servers []service, seed uint64) int64 {
	var admitted atomic.Int64
	var wg sync.WaitGroup
	for i := range 4 * len(servers) {
		wg.Go(func() {
			s, random := servers[i%len(servers)], rand.New(rand.NewPCG(seed, uint64(i)))
			for s.TakeAs("busy", "p").Allowed() {
				if admitted.Add(1); random.IntN(100) == 0 {
					s.TakeAs(fmt.Sprint("quiet", random.IntN(50)), "p")
				}
			}
		})
	}
	wg.Wait()
	return admitted.Load()
}

func TestPrefetchingNeverAdmitsMoreThanTheLimit(t *testing.T) {
	t.Parallel()
	const limit = 8000
	server, clock := redistest.Start(t), clockwork.NewFakeClock()
	shared := redisstore.Store{URL: "redis://" + redistest.StartProxy(t, server.Addr, time.Millisecond).Addr, Timeout: patient}
	servers := make([]service, 4)
	for i := range servers {
		servers[i] = start(t, shared, prefetched(limit), func(cfg *core.Config) { cfg.Clock = clock })
	}
	warm := func() {
		clock.Advance(time.Minute)
		for i := range 400 {
			require.True(t, servers[i%4].TakeAs("busy", "p").Allowed())
		}
	}
	calls := server.ScriptCalls()
	assert.InDelta(t, limit-limit/200, drain(servers, 1), limit/200, "at least 99% is used")
	assert.Less(t, server.ScriptCalls()-calls, limit/2)

	warm()
	clock.Advance(time.Minute)
	assert.InDelta(t, limit-limit/200, drain(servers, 2), limit/200, "an advance ends with its window")

	warm()
	require.NoError(t, servers[0].Reset(t.Context(), user("busy"), "p"))
	assert.InDelta(t, limit-500, drain(servers, 3), 500, "after a reset, with what the others hold")

	warm()
	_, err := servers[0].Block(t.Context(), core.Override{Identity: "busy", For: time.Second})
	require.NoError(t, err)
	assert.True(t, servers[0].TakeAs("busy", "p").Blocked())
	_, err = servers[0].Lift(t.Context(), core.Override{Identity: "busy"})
	require.NoError(t, err)
	lower, err := config.Parse("limits.yaml", []byte(prefetched(400)))
	require.NoError(t, err)
	for _, s := range servers {
		require.NoError(t, s.Reload(lower))
	}
	assert.Zero(t, drain(servers, 4), "a lower limit holds at once")
}

func TestPrefetchingIsAllOrNothingAndReturnsTheRest(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := start(t, on(server), "{onStoreFailure: deny, policies: {p: {rate: 1000000/day, key: global, prefetch: true}, plain: 100/day}}")
	for range 500 {
		s.TakeAs("", "p")
	}
	assert.Equal(t, map[core.Outcome]int{core.Allowed: 100, core.Rejected: 200}, parallel(300, func(int) core.Decision { return s.TakeAs("", "p", "plain") }))
	redistest.Await(t, "the rest of the advance", func() bool { return s.Left("", "p") == 1_000_000-600 })
}

func TestPrefetchingThatCannotWork(t *testing.T) {
	for _, policy := range []string{"algorithm: token-bucket", "ban: 1m", "notifyAt: 80%", "settle: true"} {
		_, err := config.Parse("limits.yaml", []byte("default: {rate: 1/day, prefetch: true, "+policy+"}"))
		assert.ErrorContains(t, err, "prefetch", policy)
	}
}
