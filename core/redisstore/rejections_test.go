package redisstore_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
)

func TestACancellationOverturnsARememberedRejection(t *testing.T) {
	for _, key := range []string{"identity", "global"} {
		s := start(t, on(redistest.Start(t)), "{onStoreFailure: deny, policies: {p: {rate: 1/hour, key: "+key+"}}}", stoppedClock)
		first := s.TakeAs("ann", "p")
		require.Equal(t, time.Hour, s.TakeAs("ann", "p").RetryAfter)
		require.NoError(t, first.Cancel(t.Context()))
		assert.Equal(t, core.Allowed, s.TakeAs("ann", "p").Outcome, key)
	}
}

func TestOthersTrafficKeepsARejectionRemembered(t *testing.T) {
	server := redistest.Start(t)
	s := start(t, on(server), "{onStoreFailure: deny, policies: {own: {rate: 1/hour, key: identity}, all: {rate: 9/hour, key: global}}}", stoppedClock)
	s.TakeAs("ann", "own", "all")
	s.TakeAs("ann", "own", "all")
	s.TakeAs("bob", "all")
	before := server.ScriptCalls()
	assert.Equal(t, core.Rejected, s.TakeAs("ann", "own", "all").Outcome)
	assert.Equal(t, before, server.ScriptCalls())
}
