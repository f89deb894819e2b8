package backlog_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/servertest"
	"github.com/ratelimit/ratelimit/core/limittest"
)

// undated returns an application's own version of an algorithm, which takes backdated use for an extra charge.
func undated(a *algorithm.Algorithm) *algorithm.Algorithm {
	own := *a
	own.Name = "own"
	own.Adjust = func(r *algorithm.Rule, s algorithm.State, now, stamp, delta int64) algorithm.Outcome {
		rule := *r
		rule.UsedUntil = 0
		return a.Adjust(&rule, s, now, stamp, delta)
	}
	return &own
}

// rigWith has one policy p, in memory, with a fake clock.
func rigWith(t *testing.T, p core.Policy, own ...*algorithm.Algorithm) (*limittest.Rig, servertest.Server) {
	p.Key = []string{"identity"}
	rig := limittest.FromConfig(t, core.Config{Policies: map[string]core.Policy{"p": p}, Algorithms: own})
	return rig, servertest.Server{Engine: rig.Engine, T: t}
}

func TestUseThatCannotBeBackdatedDoesNotPileUp(t *testing.T) {
	rig, s := rigWith(t, core.Policy{Rate: "10/minute", Algorithm: "own"}, undated(algorithm.SlidingWindow))
	rig.FailStore()
	for range 10 {
		rig.Clock.Advance(time.Minute)
		s.Outcomes(3, "ann")
	}
	rig.RestoreStore()
	assert.EqualValues(t, 4, s.Left("ann", "p"), "the last two minutes are all that still counts")
}

func TestARefundFindsTheWindowThatItsUseWasDeliveredTo(t *testing.T) {
	rig, s := rigWith(t, core.Policy{Rate: "10/hour", Algorithm: "own"}, undated(algorithm.FixedWindow))
	rig.FailStore()
	s.TakeAs("ann", "p")
	d := s.TakeAs("ann", "p")
	rig.RestoreStore()
	require.EqualValues(t, 8, s.Left("ann", "p"))

	require.NoError(t, d.Cancel(t.Context()))
	assert.EqualValues(t, 9, s.Left("ann", "p"))
}

func TestAMovingWindowsChargeIsSettledUpAndDownInAnOutage(t *testing.T) {
	rig, s := rigWith(t, core.Policy{Rate: "100/hour", Algorithm: "moving-window", Cost: 10, Settle: true})
	require.NoError(t, s.TakeAs("ann", "p").Settle(t.Context(), 10))
	rig.Clock.Advance(time.Second)
	d := s.TakeAs("ann", "p")
	rig.Clock.Advance(time.Second)

	rig.FailStore()
	require.NoError(t, d.Settle(t.Context(), 30))
	require.NoError(t, d.Settle(t.Context(), 5))
	assert.EqualValues(t, 85, s.Left("ann", "p"))
	rig.RestoreStore()
	assert.EqualValues(t, 85, s.Left("ann", "p"))
}

func TestWithoutAdjustTheStoreGetsTheUseThatStillFits(t *testing.T) {
	t.Parallel()
	own := *algorithm.FixedWindow
	own.Name = "own"
	own.Adjust = nil
	pair := servertest.StartPair(t, redistest.Start(t), "policies: {p: {rate: 10/hour, key: identity, algorithm: own}}", func(cfg *core.Config) {
		cfg.Algorithms = []*algorithm.Algorithm{&own}
	})
	pair.InAnOutage(func() {
		pair.Other.Outcomes(4, "ann")
		pair.CutOff.Outcomes(8, "ann")
	})
	assert.Zero(t, pair.Other.Left("ann", "p"))
}

// The outage hides a reset, so the refund fills the local copy with tokens that it never lacked.
func TestABucketsUseOutlastsAFullLocalCopy(t *testing.T) {
	t.Parallel()
	pair := servertest.StartPair(t, redistest.Start(t), "policies: {p: {rate: 100/month, key: identity, algorithm: token-bucket}}")
	d, err := pair.CutOff.Take(t.Context(), core.Subject{Identity: core.Identity{ID: "ann"}, Cost: 5}, "p")
	require.NoError(t, err)
	pair.CutOff.AwaitDelivery() // connecting may have taken longer than the timeout
	require.NoError(t, pair.Other.Reset(t.Context(), servertest.User("ann"), "p"))
	require.EqualValues(t, 100, pair.CutOff.Left("ann", "p"))

	pair.InAnOutage(func() {
		pair.CutOff.Outcomes(4, "ann")
		require.NoError(t, d.Cancel(t.Context()))
	})
	assert.EqualValues(t, 96, pair.Other.Left("ann", "p"))
}
