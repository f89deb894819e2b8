package pgstore_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/admin"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/pgstore"
	"github.com/ratelimit/ratelimit/core/pgstore/internal/pgtest"
	"github.com/ratelimit/ratelimit/core/store"
)

func TestDeadConnectionsCostNoRequest(t *testing.T) {
	t.Parallel()
	for _, sslmode := range []string{"disable", "require"} {
		t.Run("sslmode "+sslmode, func(t *testing.T) {
			t.Parallel()
			proxy := redistest.StartProxy(t, pgtest.Start(t, pgtest.TLS(t)...).Addr, 0)
			url := strings.Replace(pgtest.URLAt(proxy.Addr), "disable", sslmode, 1)
			s := start(t, pgstore.Store{URL: url, Timeout: patient}, strict("5000/hour"))
			for range 3 {
				assert.Equal(t, map[core.Outcome]int{core.Allowed: 1000}, parallel(1000, func(int) core.Decision { return s.take("ann") }))
				proxy.DropConnections()
			}
			assert.EqualValues(t, 3000, s.used("ann", "p"))
		})
	}
}

// Without spare places in the pool, it would take pgx's 15 s to get a new connection.
func TestSilentConnectionsAreReplaced(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, pgtest.Start(t).Addr, 2*time.Millisecond)
	s := start(t, pgstore.Store{URL: pgtest.URLAt(proxy.Addr)}, "policies: {p: {rate: 9999/hour, key: identity}}")
	redistest.Await(t, "four connections", func() bool {
		parallel(1000, func(i int) core.Decision {
			s.used(fmt.Sprint(i), "p") // which goes the long way
			return s.take(fmt.Sprint(i))
		})
		return proxy.Connections() >= 4
	})
	proxy.Silence()
	assert.Eventually(t, func() bool { return s.used("ann", "p") == 0 }, 14*time.Second, 50*time.Millisecond)
}

const allowing = "{onStoreFailure: allow, policies: {p: {rate: 50/hour, key: identity}}}"

func TestOneConnectionIsEnough(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	db := connect(t, server)
	db.do("CREATE USER app PASSWORD '" + pgtest.Password + "' CONNECTION LIMIT 1; GRANT ALL ON SCHEMA public TO app")
	far := redistest.StartProxy(t, server.Addr, 2*time.Millisecond)
	s := start(t, pgstore.Store{URL: asApp(pgtest.URLAt(far.Addr))}, allowing)
	redistest.Await(t, "the tables", func() bool { return s.Ping(t.Context()) == nil })

	counts := parallel(500, func(i int) core.Decision {
		time.Sleep(time.Duration(i) * time.Millisecond)
		s.take(fmt.Sprint(i))
		return s.take("ann")
	})
	assert.Equal(t, map[core.Outcome]int{core.Allowed: 50, core.Rejected: 450}, counts)
	assert.EqualValues(t, 50, s.used("ann", "p"))
	assert.Equal(t, 1, s.log.Count("makes do with those that it has"))
	assert.Zero(t, s.log.Count("the store is down"))
}

// crowdedStores are those whose connections the application has all taken.
var crowdedStores = map[string]struct {
	// cause is what the log says.
	cause string
	crowd func(*testing.T, *pgtest.Server) (s pgstore.Store, free func())
}{
	"max_connections": {"max_connections", func(t *testing.T, server *pgtest.Server) (pgstore.Store, func()) {
		return takeAllConnections(t, server.URL())
	}},
	"PgBouncer's clients": {"max_client_conn", func(t *testing.T, server *pgtest.Server) (pgstore.Store, func()) {
		return takeAllConnections(t, pgtest.URLAt(pgtest.StartBouncer(t, server, "max_client_conn = 5")))
	}},
	"PgBouncer's pool": {"the pooler's are all in use", func(t *testing.T, server *pgtest.Server) (pgstore.Store, func()) {
		return takeTheOnlyBackend(t, pgtest.StartBouncer(t, server, "default_pool_size = 1"))
	}},
	"PgBouncer's pool, with a short wait": {"the pooler's are all in use", func(t *testing.T, server *pgtest.Server) (pgstore.Store, func()) {
		bouncer := pgtest.StartBouncer(t, server, "default_pool_size = 1", "query_wait_timeout = 0.1")
		// PgBouncer hangs up after each wait. At a distance, the store spends much of its time connecting again.
		return takeTheOnlyBackend(t, redistest.StartProxy(t, bouncer, 40*time.Millisecond).Addr)
	}},
	"the application's pool": {"the application uses all of its pool", func(t *testing.T, server *pgtest.Server) (pgstore.Store, func()) {
		pool, err := pgxpool.New(t.Context(), server.URL()+"&pool_max_conns=1")
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		held, err := pool.Acquire(t.Context())
		require.NoError(t, err)
		return pgstore.Store{Pool: pool}, held.Release
	}},
}

func takeAllConnections(t *testing.T, url string) (s pgstore.Store, free func()) {
	var held []*pgx.Conn
	for conn, err := pgx.Connect(t.Context(), url); err == nil; conn, err = pgx.Connect(t.Context(), url) {
		held = append(held, conn)
	}
	return pgstore.Store{URL: url}, func() {
		for _, conn := range held {
			require.NoError(t, conn.Close(t.Context()))
		}
	}
}

func takeTheOnlyBackend(t *testing.T, bouncer string) (s pgstore.Store, free func()) {
	url := pgtest.URLAt(bouncer)
	app := connectTo(t, url)
	app.do("BEGIN")
	return pgstore.Store{URL: url}, func() { app.do("COMMIT") }
}

func (s service) adminPage() string {
	page := httptest.NewRecorder()
	anyone := func(*http.Request) (string, admin.Access) { return "ann", admin.Read }
	admin.New(s.Engine, anyone).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", http.NoBody))
	return page.Body.String()
}

func TestWithoutAConnectionNobodyPassesUncounted(t *testing.T) {
	t.Parallel()
	for name, c := range crowdedStores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			crowded, free := c.crowd(t, pgtest.Start(t, "max_connections = 15"))
			s := start(t, crowded, allowing)
			counts := parallel(300, func(i int) core.Decision {
				time.Sleep(time.Duration(i) * 20 * time.Millisecond) // until after the store is paused
				return s.take("ann")
			})
			assert.Equal(t, map[core.Outcome]int{core.Allowed: 50, core.Rejected: 250}, counts)
			assert.Contains(t, s.log.String(), c.cause)
			assert.Zero(t, s.log.Count("the store is down"), s.log.String())
			assert.Contains(t, s.adminPage(), "The store is out of connections")

			free()
			redistest.Await(t, "the backlog", func() bool { return s.used("ann", "p") == 50 })
		})
	}
}

func TestARequestWaitsForAConnection(t *testing.T) {
	t.Parallel()
	for name, c := range crowdedStores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			crowded, free := c.crowd(t, pgtest.Start(t, "max_connections = 15"))
			s := start(t, crowded, strict("2/hour"))
			time.AfterFunc(1200*time.Millisecond, free) // later than the timeout
			assert.Equal(t, map[core.Outcome]int{core.Allowed: 2, core.Rejected: 1}, parallel(3, func(int) core.Decision { return s.take("ann") }))
		})
	}
}

func TestSpareConnectionsClose(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	far := redistest.StartProxy(t, server.Addr, 2*time.Millisecond)
	s, db := start(t, pgstore.Store{URL: pgtest.URLAt(far.Addr), Timeout: patient}, strict("9999/hour")), connect(t, server)
	open := func() int {
		return value[int](db, "SELECT count(*) FROM pg_stat_activity WHERE client_port IS NOT NULL AND pid <> pg_backend_pid()")
	}
	redistest.Await(t, "several connections", func() bool {
		parallel(1000, func(i int) core.Decision { return s.take(fmt.Sprint(i)) })
		return open() > 1
	})
	assert.Eventually(t, func() bool { return open() <= 1 }, 15*time.Second, 100*time.Millisecond)
}

func TestASilentFirstHostIsTriedOnlyWhenTheSecondFails(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	first, second := redistest.StartProxy(t, server.Addr, 0), redistest.StartProxy(t, server.Addr, 0)
	first.SetRoundTrip(time.Hour)
	url := pgtest.URLAt(first.Addr+","+second.Addr) + "&connect_timeout=1"

	// An engine would also connect in the background, and a connection that is dropped while it opens is a failure.
	counters, err := pgstore.Store{URL: url, Timeout: patient}.Open(store.Env{Now: func() int64 { return time.Now().UnixMicro() }, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	defer counters.Close() //nolint:errcheck // it never fails
	ask := func(verb store.Verb) (remaining int64) {
		ops := []store.Op{{Cost: 1, Rule: &algorithm.Rule{Algorithm: algorithm.FixedWindow, Limit: 10, Capacity: 10, Interval: time.Hour.Microseconds()}}}
		assert.NoError(t, counters.Apply(t.Context(), verb, ops))
		assert.NoError(t, ops[0].Err)
		return ops[0].Outcome.Remaining
	}
	ask(store.Take)

	tried := first.Connections()
	for range 5 {
		second.DropConnections()
		ask(store.Take)
	}
	assert.Equal(t, tried, first.Connections())

	first.SetRoundTrip(0)
	second.Refuse(true)
	var both sync.WaitGroup // each opens a connection, and finds the second host gone
	both.Go(func() { ask(store.Peek) })
	both.Go(func() { assert.EqualValues(t, 3, ask(store.Take)) })
	both.Wait()
}

func TestTheApplicationMayDiscardOurStatements(t *testing.T) {
	t.Parallel()
	pool, err := pgxpool.New(t.Context(), pgtest.Start(t).URL()+"&pool_max_conns=1&default_query_exec_mode=exec")
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	s := start(t, pgstore.Store{Pool: pool, Timeout: patient}, strict("2/hour"))
	require.True(t, s.take("ann").Allowed())

	var settings string
	require.NoError(t, pool.QueryRow(t.Context(), "SELECT current_setting('lock_timeout') || current_setting('enable_seqscan')").Scan(&settings))
	assert.Equal(t, "0on", settings, "the application's connection keeps its settings")

	_, err = pool.Exec(t.Context(), "DISCARD ALL")
	require.NoError(t, err)
	assert.Equal(t, []core.Outcome{core.Allowed, core.Rejected}, []core.Outcome{s.take("ann").Outcome, s.take("ann").Outcome})
}
