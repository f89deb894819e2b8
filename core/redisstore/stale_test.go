package redisstore_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

// In this file one server meets an outage with a copy that another has made stale. All have
// the default timeout and onStoreFailure.

// pair is a server whose link can fail, and one whose link is sound.
type pair struct {
	cutOff, other service
	link          *redistest.Proxy
}

func startPair(t *testing.T, server *redistest.Server, file string, edits ...func(*core.Config)) pair {
	link := redistest.StartProxy(t, server.Addr, 2*time.Millisecond)
	return pair{
		cutOff: start(t, redisstore.Store{URL: "redis://" + link.Addr}, file, edits...),
		other:  start(t, byDefault(server), file, edits...),
		link:   link,
	}
}

func (p pair) inAnOutage(during func()) {
	p.link.Refuse(true)
	during()
	p.link.Refuse(false)
	p.cutOff.awaitDelivery()
}

const fiveThenABan = "policies: {p: {rate: 5/hour, key: identity, ban: 1d}}"

func TestAStaleCopyGetsNobodyBanned(t *testing.T) {
	t.Parallel()
	for name, lower := range map[string]func(*testing.T, pair, core.Decision){
		"a reset": func(t *testing.T, p pair, _ core.Decision) {
			require.NoError(t, p.other.Reset(t.Context(), user("ann"), "p"))
		},
		"a refund": func(t *testing.T, _ pair, d core.Decision) { require.NoError(t, d.Cancel(t.Context())) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			p := startPair(t, server, fiveThenABan)
			first := p.other.take("ann", "p")
			p.cutOff.outcomes(4, "ann")
			lower(t, p, first)
			p.inAnOutage(func() { require.Greater(t, p.cutOff.take("ann", "p").RetryAfter, 23*time.Hour) })

			assert.False(t, stored(t, server, fiveThenABan, "ann").Banned)
			assert.True(t, p.cutOff.take("ann", "p").Allowed())
		})
	}
}

func TestARealBreachIsBannedWhateverTheStoreHas(t *testing.T) {
	t.Parallel()
	t.Run("after a reset", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		p := startPair(t, server, fiveThenABan)
		require.NoError(t, p.other.Reset(t.Context(), user("ann"), "p"))
		p.cutOff.take("ann", "p")
		p.inAnOutage(func() { p.cutOff.outcomes(5, "ann") })
		assert.True(t, stored(t, server, fiveThenABan, "ann").Banned)
	})
	t.Run("after an empty restart", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		p := startPair(t, server, fiveThenABan)
		p.cutOff.outcomes(5, "ann")
		p.inAnOutage(func() {
			p.cutOff.take("ann", "p")
			server.Restart()
		})
		assert.True(t, stored(t, server, fiveThenABan, "ann").Banned)
	})
}

func TestALostReplyNeverCountsAgainstTheClient(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "maxmemory-policy volatile-lru")
	for _, a := range algorithm.Builtin() {
		file := fmt.Sprintf("policies: {p: {rate: 100/month, key: identity, algorithm: %s}}", a.Name)
		p := startPair(t, server, file)
		first := p.other.take("ann", "p")
		p.cutOff.outcomes(3, "ann")
		require.NoError(t, first.Cancel(t.Context()))
		redistest.Await(t, "the warning that ends connecting", func() bool { return p.cutOff.log.Count("may evict") == 1 })

		p.link.LoseNextReply()
		require.True(t, p.cutOff.take("ann", "p").Allowed())
		p.cutOff.awaitDelivery()
		assert.EqualValues(t, 4, stored(t, server, file, "ann").Used, a.Name)
	}
}

func TestAFloodOfLostCallsEarnsNothing(t *testing.T) {
	t.Parallel()
	server := startDurable(t)
	const file = "policies: {p: {rate: 20/month, key: identity}}"
	s := start(t, byDefault(server), file)
	require.NoError(t, s.take("ann", "p").Cancel(t.Context())) // its own refunds leave its copy right
	s.outcomes(19, "ann")
	server.Pause()
	assert.Equal(t, 1, parallel(100, func(int) core.Decision { return s.take("ann", "p") })[core.Allowed])
	server.Restart()
	s.awaitDelivery()
	assert.EqualValues(t, 20, stored(t, server, file, "ann").Used)
}
