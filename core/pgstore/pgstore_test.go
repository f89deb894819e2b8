package pgstore_test

import (
	"context"
	"fmt"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/pgstore"
	"github.com/ratelimit/ratelimit/core/pgstore/internal/pgtest"
	"github.com/ratelimit/ratelimit/core/store"
)

func TestSuite(t *testing.T) {
	t.Parallel()
	limittest.TestStore(t, fresh(pgtest.Start(t, "default_transaction_isolation = serializable").URL()))
}

// Counters outlive releases, so this test's literals must never change.
func TestStoredFormat(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	clock := config.Edit(func(cfg *core.Config) { cfg.Clock = clockwork.NewFakeClockAt(time.UnixMicro(0x0006_0000_0000_0000)) })
	s, db := start(t, on(server), "policies: {p: 5/second, log: {rate: 5/second, algorithm: moving-window, key: identity}}", clock), connect(t, server)
	subject := core.Subject{IP: netip.MustParseAddr("192.0.2.1"), Identity: core.Identity{ID: "ann"}, Cost: 2}
	_, err := s.Take(t.Context(), subject, "p", "log")
	require.NoError(t, err)

	const zero = "0000000000000000"
	assert.Equal(t, []string{
		"a9ce92a619b4b088fd6ceaa656767d4e" + "907fb27e7b76051e " + "00060000000f4240" + "0000000000000002" + zero,
		"ff8a2722f1d9daed72371b78a3cf9dbd" + "394ba74569fdbe89 " + zero + zero + zero + "0006000000000000" + "0000000000000002" + "0000000000000002",
	}, value[[]string](db, "SELECT array_agg(encode(key, 'hex') || ' ' || encode(state, 'hex') ORDER BY key) FROM ratelimit_counters"))
	assert.True(t, value[bool](db, "SELECT bool_and(expires - now() BETWEEN '40 s' AND '71 s') FROM ratelimit_counters"))

	_, err = s.Block(t.Context(), core.Override{Identity: "bob", For: time.Hour})
	require.NoError(t, err)
	assert.Contains(t, value[string](db, "SELECT line FROM ratelimit_overrides WHERE number > 0 AND expires > now() + '59 min'"), `"identity":"bob"`)

	// The first 4 bytes of the SHA-256 of "ratelimit", with p's stripe, 0xa9ce modulo 2048, and with its turn.
	for _, lock := range []string{"462", "1924995049"} {
		db.do("SELECT pg_advisory_lock(x'e109acee'::int, " + lock + ")")
		done := make(chan struct{})
		go func() {
			defer close(done)
			_, _ = s.Take(t.Context(), core.Subject{IP: subject.IP}, "p")
		}()
		redistest.Await(t, "a wait for lock "+lock, func() bool { return value[bool](db, "SELECT bool_or(NOT granted) FROM pg_locks") })
		db.do("SELECT pg_advisory_unlock_all()")
		<-done
	}
}

func TestARejectionWritesNothing(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, "autovacuum = off")
	s, db := start(t, on(server), "{onStoreFailure: deny, policies: {p: {rate: 1/hour, key: identity}, other: 9/hour}}"), connect(t, server)
	require.True(t, s.take("ann").Allowed())
	before := value[int64](db, "SELECT txid_current()")
	d, err := s.Take(t.Context(), user("ann"), "other", "p")
	require.NoError(t, err)
	assert.Equal(t, core.Rejected, d.Outcome)
	assert.Equal(t, before+1, value[int64](db, "SELECT txid_current()"), "only a transaction that writes gets a number")
}

// watched is an application's pool that counts what is done with it.
type watched struct {
	*pgxpool.Pool
	uses, mostAtOnce atomic.Int32
}

func watchedPool(t *testing.T, url string) *watched {
	cfg, err := pgxpool.ParseConfig(url + "&pool_max_conns=50")
	require.NoError(t, err)
	w := &watched{}
	cfg.PrepareConn = func(context.Context, *pgx.Conn) (bool, error) {
		w.uses.Add(1)
		if n := w.Stat().AcquiredConns(); n > w.mostAtOnce.Load() {
			w.mostAtOnce.Store(n)
		}
		return true, nil
	}
	w.Pool, err = pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(w.Close)
	return w
}

func TestTheApplicationsPool(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	for _, mode := range []string{"cache_statement", "exec", "simple_protocol"} {
		far := redistest.StartProxy(t, server.Addr, 4*time.Millisecond)
		pool := watchedPool(t, pgtest.URLAt(far.Addr)+"&default_query_exec_mode="+mode)
		stopped := config.Edit(func(cfg *core.Config) { cfg.Clock = clockwork.NewFakeClock() })
		s := start(t, pgstore.Store{Pool: pool.Pool, Prefix: mode, Timeout: patient}, strict("2/hour"), stopped)
		counts := parallel(3000, func(i int) core.Decision { return s.take(fmt.Sprint(i % 1000)) })
		require.Equal(t, map[core.Outcome]int{core.Allowed: 2000, core.Rejected: 1000}, counts, s.log.String())
		assert.LessOrEqual(t, pool.mostAtOnce.Load(), int32(4))
		_, err := s.Block(t.Context(), core.Override{Identity: "bob", For: time.Hour})
		require.NoError(t, err)

		before := pool.uses.Load()
		for range 1000 {
			require.Equal(t, core.Rejected, s.take("7").Outcome)
		}
		assert.Less(t, pool.uses.Load()-before, int32(20), "a blocked client's flood barely reaches the database")

		require.NoError(t, s.Close())
		assert.NoError(t, pool.Ping(t.Context()), "it stays open")
	}
}

func TestACustomAlgorithmNeedsNoSQL(t *testing.T) {
	t.Parallel()
	moody := &algorithm.Algorithm{Name: "moody", Step: func(r *algorithm.Rule, s algorithm.State, now, cost int64) algorithm.Outcome {
		if cost == 2 {
			panic("not two")
		}
		return algorithm.FixedWindow.Step(r, s, now, cost)
	}}
	s := start(t, on(pgtest.Start(t)), "{onStoreFailure: deny, policies: {p: {rate: 30/hour, algorithm: moody, key: global}}}", config.WithAlgorithm(moody))
	counts := parallel(100, func(i int) core.Decision {
		if i%2 == 0 {
			_, err := s.Take(t.Context(), core.Subject{Cost: 2}, "p")
			assert.ErrorIs(t, err, store.ErrBug)
		}
		return s.take("ann")
	})
	assert.Equal(t, map[core.Outcome]int{core.Allowed: 30, core.Rejected: 70}, counts, "a panic fails no other request of its transaction")
}

func TestPrefetching(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	pool := watchedPool(t, server.URL())
	s := start(t, pgstore.Store{Pool: pool.Pool, Timeout: patient}, "{onStoreFailure: deny, policies: {p: {rate: 1000000/hour, key: identity, prefetch: true}}}")
	for range 5000 {
		require.True(t, s.take("ann").Allowed())
	}
	assert.Less(t, pool.uses.Load(), int32(2500))
	require.NoError(t, s.Close())
	assert.EqualValues(t, 5000, start(t, on(server), strict("1000000/hour")).used("ann", "p"))
}

func TestWhatHasExpiredIsDeleted(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	s, db := start(t, on(server), strict("2/hour")), connect(t, server)
	s.take("ann")
	db.do(`INSERT INTO ratelimit_counters SELECT n::text::bytea, '', now() FROM generate_series(1, 3500) n;
		INSERT INTO ratelimit_posts VALUES ('servers', 'gone', '', now());
		INSERT INTO ratelimit_overrides VALUES (1, '{}', now())`)
	redistest.Await(t, "a sweep", func() bool {
		return value[bool](db, "SELECT NOT EXISTS (TABLE ratelimit_posts) AND NOT EXISTS (TABLE ratelimit_overrides) AND count(*) = 1 FROM ratelimit_counters")
	})
	assert.EqualValues(t, 1, s.used("ann", "p"))
}

func TestOverridesReachAnotherServer(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	servers := []service{start(t, on(server), strict("2/hour")), start(t, on(server), strict("2/hour"))}
	block := func(s service, id string, length time.Duration) {
		_, err := s.Block(t.Context(), core.Override{Identity: id, For: length})
		assert.NoError(t, err)
	}
	block(servers[0], "ann", 24*time.Hour)
	parallel(1200, func(i int) core.Decision { // more than a page
		block(servers[i%2], fmt.Sprint(i), time.Hour)
		return core.Decision{}
	})
	all, err := start(t, on(server), strict("2/hour")).Overrides(t.Context())
	require.NoError(t, err)
	assert.Len(t, all, 1201)
	assert.True(t, servers[1].take("ann").Blocked())
	assert.True(t, value[bool](connect(t, server), "SELECT min(expires) > now() + '23 h' FROM ratelimit_overrides"), "a short one takes no longer one with it")
}
