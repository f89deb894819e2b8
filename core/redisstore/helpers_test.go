package redisstore_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"testing"

	"github.com/jonboulle/clockwork"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/crowd"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/core/store"
)

func TestMain(m *testing.M) {
	logging.Disable()
	redistest.TrustCertificates()
	// go-redis notices a Close only when its second between dials is over.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

// patient keeps a busy test machine from looking like an outage.
const patient = 20e9

func on(server *redistest.Server) redisstore.Store {
	return redisstore.Store{URL: server.URL(), Timeout: patient}
}

// stoppedClock keeps a rejection from being forgotten by time alone.
func stoppedClock(cfg *core.Config) { cfg.Clock = clockwork.NewFakeClock() }

func isLocal(d core.Decision) bool { return slices.Collect(d.Quotas())[0].Local }

// fresh gives each test keys of its own.
func fresh(s redisstore.Store) limittest.NewStore {
	return func(*testing.T) store.Store {
		s.Prefix, s.Timeout = rand.Text(), patient
		return s
	}
}

type service struct {
	*core.Engine
	t   *testing.T
	log *testlog.Log
}

// start runs an engine on a policy file, and on s unless that is nil.
func start(t *testing.T, s store.Store, file string, edits ...func(*core.Config)) service {
	t.Helper()
	log := &testlog.Log{}
	cfg, err := config.Parse("limits.yaml", []byte(file), config.Edit(func(cfg *core.Config) {
		if cfg.Logger = log.Logger(); s != nil {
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
	return service{engine, t, log}
}

func user(id string) core.Subject { return core.Subject{Identity: core.Identity{ID: id}} }

func (s service) take(id string, policies ...string) core.Decision {
	d, err := s.Take(context.Background(), user(id), policies...)
	assert.NoError(s.t, err)
	return d
}

// outcomes takes n times in a row from the policy p.
func (s service) outcomes(n int, id string) (outcomes []core.Outcome) {
	for range n {
		outcomes = append(outcomes, s.take(id, "p").Outcome)
	}
	return outcomes
}

func (s service) left(id, policy string) int64 {
	d, err := s.Peek(context.Background(), user(id), policy)
	require.NoError(s.t, err)
	quotas := slices.Collect(d.Quotas())
	require.Len(s.t, quotas, 1)
	return quotas[0].Remaining
}

var parallel = crowd.Outcomes

// twoAnHour is a file with one policy p, after any further lines.
func twoAnHour(lines ...any) string {
	return fmt.Sprintln(lines...) + "policies: {p: {rate: 2/hour, key: identity}}"
}

var twoThenRejected = []core.Outcome{core.Allowed, core.Allowed, core.Rejected}
