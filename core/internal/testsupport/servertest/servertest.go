// Package servertest runs engines on real Redis servers, for the tests of the counting layer and of
// the Redis store.
package servertest

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// Main is the TestMain of a package whose tests use Redis.
func Main(m *testing.M) {
	logging.Disable()
	// go-redis notices a Close only when its second between dials is over.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

// Patient is a timeout that keeps a busy test machine from looking like an outage.
const Patient = 20 * time.Second

// On returns a store with the Patient timeout.
func On(redis *redistest.Server) redisstore.Store {
	return redisstore.Store{URL: redis.URL(), Timeout: Patient}
}

// ByDefault returns a store with the default timeout.
func ByDefault(redis *redistest.Server) redisstore.Store { return redisstore.Store{URL: redis.URL()} }

// StartDurable runs a Redis that loses nothing at a restart.
func StartDurable(t *testing.T) *redistest.Server {
	return redistest.Start(t, "appendonly yes", "appendfsync always")
}

// Server is an engine with its log.
type Server struct {
	*core.Engine
	T   *testing.T
	Log *testlog.Log
}

// Start runs an engine on a policy file, and on s unless that is nil.
func Start(t *testing.T, s store.Store, file string, edits ...func(*core.Config)) Server {
	t.Helper()
	log := &testlog.Log{}
	cfg, err := config.Parse("limits.yaml", []byte(file), config.Edit(func(cfg *core.Config) {
		cfg.Logger = log.Logger()
		if s != nil {
			cfg.Store = s
		}
		for _, edit := range edits {
			edit(cfg)
		}
	}))
	require.NoError(t, err)
	engine, err := core.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, engine.Close()) })
	return Server{engine, t, log}
}

// User returns the subject with this identity.
func User(id string) core.Subject { return core.Subject{Identity: core.Identity{ID: id}} }

// IsLocal reports whether a decision's first quota was counted locally.
func IsLocal(d core.Decision) bool { return slices.Collect(d.Quotas())[0].Local }

// TakeAs is Take for a user.
func (s Server) TakeAs(id string, policies ...string) core.Decision {
	d, err := s.Take(context.Background(), User(id), policies...)
	assert.NoError(s.T, err)
	return d
}

// Outcomes takes n times in a row from the policy p.
func (s Server) Outcomes(n int, id string) (outcomes []core.Outcome) {
	for range n {
		outcomes = append(outcomes, s.TakeAs(id, "p").Outcome)
	}
	return outcomes
}

// Left returns what a user has left of a policy.
func (s Server) Left(id, policy string) int64 {
	d, err := s.Peek(context.Background(), User(id), policy)
	require.NoError(s.T, err)
	quotas := slices.Collect(d.Quotas())
	require.Len(s.T, quotas, 1)
	return quotas[0].Remaining
}

// AwaitDelivery waits until the store is well and has the backlog. It sends no request.
func (s Server) AwaitDelivery() {
	counters := opaque.Engine(s.Engine).Counters
	redistest.Await(s.T, "the backlog to be delivered", func() bool { return counters.Store.Healthy() && counters.Backlog() == 0 })
}

// Stored returns a user's quota under the policy p as the store has it, read by a new server.
func Stored(t *testing.T, redis *redistest.Server, file, id string) core.Quota {
	witness := Start(t, On(redis), file)
	d, err := witness.Peek(t.Context(), User(id), "p")
	require.NoError(t, err)
	q := slices.Collect(d.Quotas())[0]
	require.False(t, q.Local)
	return q
}

// Freeze pauses Redis for longer than the default timeout, and at least while a function runs.
func Freeze(redis *redistest.Server, during func()) {
	redis.Pause()
	frozen := time.After(400 * time.Millisecond)
	during()
	<-frozen
	redis.Resume()
}
