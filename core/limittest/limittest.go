// Package limittest helps to test what is built on the limiter.
//
// An application's tests use [New] and [Unlimited]. The author of an adapter, a
// store or an algorithm runs [TestAdapter], [TestStore] or [TestAlgorithm].
package limittest

import (
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
)

// start is where every fake clock begins.
var start = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// Rig is an engine under a test's control.
type Rig struct {
	Engine *core.Engine
	// Clock starts at 2030-01-01T00:00:00Z and moves only when told to.
	Clock *clockwork.FakeClock

	t    testing.TB
	down atomic.Bool
}

// New starts an engine from a real policy file, but with the memory store and a
// fake clock. The store's environment variables need not be set. The engine logs
// to the test and closes with it.
func New(t testing.TB, path string, opts ...config.Option) *Rig {
	t.Helper()
	cfg, err := config.Load(path, append(slices.Clip(opts), config.Offline())...)
	require.NoError(t, err)
	return FromConfig(t, cfg)
}

// FromConfig is New for a configuration written in Go.
func FromConfig(t testing.TB, cfg core.Config) *Rig {
	t.Helper()
	rig := &Rig{Clock: clockwork.NewFakeClockAt(start), t: t}
	cfg.Clock = rig.Clock
	cfg.Store = switchedStore{down: &rig.down}
	rig.Engine = newEngine(t, cfg)
	t.Cleanup(func() { rig.down.Store(false) }) // or Close would wait for the store
	return rig
}

// Unlimited returns an engine that admits everything, for tests of other things.
func Unlimited() *core.Engine {
	engine := core.MustRate("1/second")
	_ = opaque.Engine(engine).Reload(rules.Unlimited()) // only a mounted Limit could refuse
	return engine
}

// Exhaust uses up all that the subject has left of a named policy. It holds the
// slots of a concurrent one until the test ends.
func (r *Rig) Exhaust(s core.Subject, policy string) {
	r.t.Helper()
	d, err := r.Engine.Peek(r.t.Context(), s, policy)
	require.NoError(r.t, err)
	quotas := slices.Collect(d.Quotas())
	require.Len(r.t, quotas, 1, "%q does not limit this subject, or the store is down", policy)
	for left := quotas[0].Remaining; left > 0; left -= s.Cost {
		s.Cost = left
		if quotas[0].Concurrent {
			s.Cost = 1
		}
		d, err = r.Engine.Take(r.t.Context(), s, policy)
		require.NoError(r.t, err)
		if !quotas[0].Concurrent {
			d.Release(r.t.Context()) // an estimate is then final
		}
	}
}

// FailStore makes every call to the store fail, as in an outage.
func (r *Rig) FailStore() { r.down.Store(true) }

// RestoreStore ends the outage. It advances the clock by the second after which
// the engine tries the store again.
func (r *Rig) RestoreStore() {
	r.down.Store(false)
	r.Clock.Advance(time.Second)
}

func newEngine(t testing.TB, cfg core.Config) *core.Engine {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	engine, err := core.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, engine.Close()) })
	return engine
}
