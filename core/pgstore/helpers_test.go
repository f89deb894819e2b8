package pgstore_test

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/crowd"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/pgstore"
	"github.com/ratelimit/ratelimit/core/pgstore/internal/pgtest"
	"github.com/ratelimit/ratelimit/core/store"
)

// patient keeps a busy test machine from looking like an outage.
const patient = 20 * time.Second

func on(server *pgtest.Server) pgstore.Store {
	return pgstore.Store{URL: server.URL(), Timeout: patient}
}

// fresh gives each test tables of its own.
func fresh(url string) limittest.NewStore {
	return func(*testing.T) store.Store {
		return pgstore.Store{URL: url, Prefix: "t" + strings.ToLower(rand.Text()), Timeout: patient}
	}
}

// strict has the policy p, and no count but the store's.
func strict(rate string) string {
	return "{onStoreFailure: deny, policies: {p: {rate: " + rate + ", key: identity}}}"
}

type service struct {
	*core.Engine
	t   *testing.T
	log *testlog.Log
}

func start(t *testing.T, s store.Store, file string, opts ...config.Option) service {
	t.Helper()
	cfg, err := config.Parse("limits.yaml", []byte(file), opts...)
	require.NoError(t, err)
	log := &testlog.Log{}
	cfg.Store, cfg.Logger = s, log.Logger()
	engine, err := core.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, engine.Close()) })
	return service{engine, t, log}
}

func user(id string) core.Subject { return core.Subject{Identity: core.Identity{ID: id}} }

func (s service) take(id string) core.Decision {
	d, err := s.Take(context.Background(), user(id), "p")
	assert.NoError(s.t, err)
	return d
}

// used returns what the store has counted under a policy, or -1 if it cannot be asked.
func (s service) used(id, policy string) int64 {
	d, err := s.Peek(context.Background(), user(id), policy)
	require.NoError(s.t, err)
	quotas := slices.Collect(d.Quotas())
	if len(quotas) == 0 || quotas[0].Local {
		return -1
	}
	return quotas[0].Used
}

func isLocal(d core.Decision) bool {
	return slices.ContainsFunc(slices.Collect(d.Quotas()), func(q core.Quota) bool { return q.Local })
}

// bothWays is an algorithm that has the shortcut, and one that goes the long way.
var bothWays = []string{"fixed-window", "token-bucket"}

const (
	fillTheDisk = `
CREATE OR REPLACE FUNCTION refuse() RETURNS trigger AS $$BEGIN RAISE disk_full; END$$ LANGUAGE plpgsql;
CREATE TRIGGER refuse AFTER INSERT ON ratelimit_counters FOR EACH ROW EXECUTE PROCEDURE refuse()`
	emptyTheDisk = "DROP TRIGGER refuse ON ratelimit_counters"
)

var parallel = crowd.Outcomes

// session is a connection for the test's own statements.
type session struct {
	*pgx.Conn
	t *testing.T
}

func connect(t *testing.T, server *pgtest.Server) session { return connectTo(t, server.URL()) }

func connectTo(t *testing.T, url string) session {
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) }) // its server may have been killed
	return session{conn, t}
}

func (s session) do(sql string) {
	s.t.Helper()
	_, err := s.Exec(s.t.Context(), sql)
	require.NoError(s.t, err, sql)
}

func value[T any](s session, sql string) (result T) {
	s.t.Helper()
	require.NoError(s.t, s.QueryRow(s.t.Context(), sql).Scan(&result), sql)
	return result
}

// asApp changes the superuser's URL to that of the user app.
func asApp(url string) string {
	return strings.Replace(url, "postgres:"+pgtest.Password, "app:"+pgtest.Password, 1)
}
