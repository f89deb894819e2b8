//go:build scale

package redisstore_test

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/counting/backlog"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/servertest"
)

// heapMiB returns the live heap. A collection counts all that is allocated while it runs
// as live, so it is repeated until the work in the background has ended.
func heapMiB() uint64 {
	for {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		runtime.GC()
		runtime.ReadMemStats(&after)
		if after.TotalAlloc-before.TotalAlloc < 1<<20 {
			return after.HeapAlloc >> 20
		}
	}
}

// inTurns calls do with each number from first to just before end, from some goroutines.
func inTurns(first, end int, do func(i int)) {
	var next atomic.Int64
	next.Store(int64(first))
	var wg sync.WaitGroup
	for range 64 {
		wg.Go(func() {
			for i := int(next.Add(1)) - 1; i < end; i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
	wg.Wait()
}

// keepAsking sends requests for the policy p until stop is called, which returns how they fared.
func keepAsking(s service, clients int) (stop func() (asked, local int, longest time.Duration)) {
	var over atomic.Bool
	var wg sync.WaitGroup
	var asked, local int
	var longest time.Duration
	wg.Go(func() {
		for ; !over.Load(); asked++ {
			began := time.Now()
			if servertest.IsLocal(s.TakeAs(fmt.Sprint(asked*7919%clients), "p")) {
				local++
			}
			longest = max(longest, time.Since(began))
			time.Sleep(time.Millisecond)
		}
	})
	return func() (int, int, time.Duration) {
		over.Store(true)
		wg.Wait()
		return asked, local, longest
	}
}

func TestAMillionClientsInAnOutage(t *testing.T) {
	const million = backlog.MaxEntries
	const file = "policies: {p: {rate: 100/hour, key: identity}, rare: {rate: 1000000/month, key: identity}}"
	server := redistest.Start(t)
	s := start(t, servertest.ByDefault(server), file)
	s.TakeAs("connects", "p")
	server.Kill()
	s.TakeAs("ann", "rare")
	s.Outcomes(100, "used up")

	take := func(i int) { s.TakeAs(fmt.Sprint(i), "p") }
	inTurns(0, million, take)
	full := heapMiB()
	inTurns(million, 3*million/2, take)
	flooded := heapMiB()
	assert.Less(t, flooded, full*11/10, "the memory is bounded")
	assert.Equal(t, 1, s.Log.Count("the backlog is full"))

	server.Restart()
	began := time.Now()
	counters := opaque.Engine(s.Engine).Counters
	redistest.Await(t, "the store to be back", counters.Store.Healthy)
	stop := keepAsking(s, million)
	require.Eventually(t, func() bool { return counters.Backlog() == 0 }, time.Minute, 10*time.Millisecond)
	asked, local, longest := stop()
	t.Logf("the heap had %d MiB, and %d after half a million more; it drained in %v, beside %d requests of at most %v, and left %d MiB",
		full, flooded, time.Since(began).Round(time.Second), asked, longest.Round(time.Millisecond), heapMiB())

	assert.Zero(t, local)
	assert.InDelta(t, million, server.Admin.DBSize(t.Context()).Val(), float64(asked))
	assert.EqualValues(t, 100, servertest.Stored(t, server, file, "used up").Used, "a flood costs no client its used-up quota")
	assert.EqualValues(t, 999_999, start(t, on(server), file).Left("ann", "rare"), "nor another policy its backlog")
}

func TestAHundredThousandSlots(t *testing.T) {
	const slots = 100_000
	server := redistest.Start(t)
	s := start(t, servertest.ByDefault(server), "policies: {p: {rate: 1000000/hour, key: global}, slots: {concurrent: 1, key: identity}}")
	held := make([]core.Decision, slots)
	inTurns(0, slots, func(i int) { held[i] = s.TakeAs(fmt.Sprint(i), "slots") })
	keys := func() int64 { return server.Admin.DBSize(t.Context()).Val() }

	stop := keepAsking(s, 1)
	time.Sleep(17 * time.Second) // longer than a lease
	assert.EqualValues(t, slots+1, keys())

	began := time.Now()
	inTurns(0, slots, func(i int) { held[i].Release(t.Context()) })
	require.Eventually(t, func() bool { return keys() == 1 }, 5*time.Second, 10*time.Millisecond)
	asked, local, longest := stop()
	t.Logf("they were free after %v; %d other requests took at most %v", time.Since(began).Round(100*time.Millisecond), asked, longest.Round(time.Millisecond))
	assert.Zero(t, local)
	assert.Empty(t, s.Log.String())
}
