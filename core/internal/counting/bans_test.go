package counting_test

import (
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/servertest"
)

// The servers in this file have the default timeout and onStoreFailure.

const fiveThenABan = "policies: {p: {rate: 5/hour, key: identity, ban: 1d}}"

func isBanned(d core.Decision) bool { return d.RetryAfter > 23*time.Hour }

func TestABanOnALocalCountHoldsOnlyUntilTheStoreIsBack(t *testing.T) {
	t.Parallel()
	for name, begin := range map[string]func(*redistest.Server) (end func()){
		"killed": func(redis *redistest.Server) func() {
			redis.Kill()
			return redis.Restart
		},
		"full": func(redis *redistest.Server) func() {
			redis.Do("config set maxmemory 1")
			return func() { redis.Do("config set maxmemory 0") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis, clock := servertest.StartDurable(t), clockwork.NewFakeClock()
			s := servertest.Start(t, servertest.ByDefault(redis), fiveThenABan, func(cfg *core.Config) { cfg.Clock = clock })
			s.TakeAs("ann", "p")
			s.AwaitDelivery() // connecting may have taken longer than the timeout
			end := begin(redis)
			s.Outcomes(4, "ann")
			require.Equal(t, 24*time.Hour, s.TakeAs("ann", "p").RetryAfter)
			clock.Advance(2 * time.Hour) // past the window
			for range 3 {
				require.Equal(t, 22*time.Hour, s.TakeAs("ann", "p").RetryAfter)
			}

			end()
			s.AwaitDelivery()
			assert.True(t, s.TakeAs("ann", "p").Allowed())
		})
	}
}

func TestTheStoresNextRejectionStartsTheRealBan(t *testing.T) {
	t.Parallel()
	redis := servertest.StartDurable(t)
	s := servertest.Start(t, servertest.ByDefault(redis), fiveThenABan)
	s.TakeAs("ann", "p")
	s.AwaitDelivery() // connecting may have taken longer than the timeout
	redis.Kill()
	s.Outcomes(4, "ann")
	require.True(t, isBanned(s.TakeAs("ann", "p")))
	redis.Restart()
	s.AwaitDelivery()

	q := servertest.Stored(t, redis, fiveThenABan, "ann")
	assert.False(t, q.Banned, "the ban is not delivered")
	assert.EqualValues(t, 5, q.Used, "the use is")
	other := servertest.Start(t, servertest.ByDefault(redis), fiveThenABan)
	assert.True(t, isBanned(other.TakeAs("ann", "p")))
	assert.True(t, servertest.Stored(t, redis, fiveThenABan, "ann").Banned)
}

func TestAStaleCopyGetsNobodyBannedInTheStore(t *testing.T) {
	t.Parallel()
	for name, lower := range map[string]func(*testing.T, servertest.Server, core.Decision) error{
		"a reset": func(t *testing.T, other servertest.Server, _ core.Decision) error {
			return other.Reset(t.Context(), servertest.User("ann"), "p")
		},
		"a refund": func(t *testing.T, _ servertest.Server, d core.Decision) error { return d.Cancel(t.Context()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis := redistest.Start(t)
			pair := servertest.StartPair(t, redis, fiveThenABan)
			first := pair.Other.TakeAs("ann", "p")
			pair.CutOff.Outcomes(4, "ann")
			require.NoError(t, lower(t, pair.Other, first))
			pair.InAnOutage(func() { require.True(t, isBanned(pair.CutOff.TakeAs("ann", "p"))) })

			assert.False(t, servertest.Stored(t, redis, fiveThenABan, "ann").Banned)
			assert.True(t, pair.CutOff.TakeAs("ann", "p").Allowed())
		})
	}
}
