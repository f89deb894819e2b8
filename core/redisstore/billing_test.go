package redisstore_test

import (
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/deciding/period"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/core/store"
)

func TestOneServerIsToldOfAThreshold(t *testing.T) {
	t.Parallel()
	shared := redisstore.Store{URL: "redis://" + redistest.StartProxy(t, redistest.Start(t).Addr, 2*time.Millisecond).Addr, Timeout: patient}
	var told atomic.Int64
	var servers [2]service
	for i := range servers {
		servers[i] = start(t, shared, "{onStoreFailure: deny, policies: {p: {rate: 200/month, key: identity, anchored: true, settle: true, notifyAt: 80%}}}",
			func(cfg *core.Config) { cfg.Observer.Threshold = func(core.Event) { told.Add(1) } })
	}
	require.Equal(t, map[core.Outcome]int{core.Allowed: 200}, parallel(200, func(i int) core.Decision {
		d := servers[i%2].TakeAs("ann", "p")
		assert.NoError(t, d.Settle(t.Context(), 1))
		return d
	}))
	assert.EqualValues(t, 1, told.Load())
	var decisions [80]core.Decision
	for i := range decisions {
		decisions[i] = servers[i%2].TakeAs("bob", "p")
	}
	parallel(len(decisions), func(i int) core.Decision {
		assert.NoError(t, decisions[i].Settle(t.Context(), 3))
		return decisions[i]
	})
	assert.EqualValues(t, 2, told.Load())
}

// Servers whose clocks put them on either side of an end agree on Redis's period.
func TestPeriodsGoByRedissClock(t *testing.T) {
	t.Parallel()
	counters, err := on(redistest.Start(t)).Open(store.Env{
		Now: func() int64 { return time.Now().UnixMicro() }, Logger: slog.New(slog.DiscardHandler), Algorithms: algorithm.Builtin(),
	})
	require.NoError(t, err)
	defer func() { require.NoError(t, counters.Close()) }()
	const week = 7 * 24 * time.Hour
	for counter, untilEnd := range []time.Duration{time.Minute, -time.Minute} {
		anchor, p := time.Now().Add(untilEnd).UTC(), period.Period{Interval: week}
		for n, skew := range []time.Duration{2 * time.Minute, -2 * time.Minute, 0, 2 * time.Minute} {
			ops := []store.Op{{Counter: uint64(counter), Cost: 1, Rule: &algorithm.Rule{
				Algorithm: algorithm.FixedWindow, Limit: 3, Capacity: 3, Interval: week.Microseconds(), Ends: p.Ends(time.Now().Add(skew).UnixMicro(), anchor),
			}}}
			require.NoError(t, counters.Apply(t.Context(), store.Take, ops))
			assert.Equal(t, n < 3, ops[0].Outcome.Allowed)
			assert.Equal(t, p.Ends(ops[0].Now, anchor)[1], ops[0].Now+ops[0].Outcome.Reset)
		}
	}
}
