package backlog_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/crowd"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/servertest"
)

// The servers in this file have the default timeout and onStoreFailure.

func TestALostReplyNeverCountsAgainstTheClient(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "maxmemory-policy volatile-lru")
	for _, a := range algorithm.Builtin() {
		file := fmt.Sprintf("policies: {p: {rate: 100/month, key: identity, algorithm: %s}}", a.Name)
		p := servertest.StartPair(t, server, file)
		first := p.Other.TakeAs("ann", "p")
		p.CutOff.Outcomes(3, "ann")
		require.NoError(t, first.Cancel(t.Context()))
		redistest.Await(t, "the warning that ends connecting", func() bool { return p.CutOff.Log.Count("may evict") == 1 })

		p.Link.LoseNextReply()
		require.True(t, p.CutOff.TakeAs("ann", "p").Allowed())
		p.CutOff.AwaitDelivery()
		assert.EqualValues(t, 4, servertest.Stored(t, server, file, "ann").Used, a.Name)
	}
}

func TestLostCallsEarnNoMoreThanTheirOwnUnits(t *testing.T) {
	t.Parallel()
	redis := servertest.StartDurable(t)
	const file = "policies: {p: {rate: 50/month, key: identity}}"
	s := servertest.Start(t, servertest.ByDefault(redis), file)
	s.Outcomes(49, "ann")
	redis.Pause()
	const inFlight = 10
	assert.Equal(t, 1, crowd.Outcomes(inFlight, func(int) core.Decision { return s.TakeAs("ann", "p") })[core.Allowed])
	for range 100 { // these are never sent
		require.False(t, s.TakeAs("ann", "p").Allowed())
	}
	redis.Restart()
	s.AwaitDelivery()

	used := servertest.Stored(t, redis, file, "ann").Used
	assert.GreaterOrEqual(t, used, int64(50-inFlight))
	assert.LessOrEqual(t, used, int64(50))
}
