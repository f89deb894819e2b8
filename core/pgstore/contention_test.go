package pgstore_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/pgstore"
	"github.com/ratelimit/ratelimit/core/pgstore/internal/pgtest"
)

func TestRoundTrips(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, pgtest.Start(t).Addr, 0)
	s := start(t, pgstore.Store{URL: pgtest.URLAt(proxy.Addr), Timeout: patient}, `
onStoreFailure: deny
policies:
  plain: {rate: 1/hour, key: identity}
  monthly: {rate: 9/month, align: true, key: global}
  soft: {rate: 1/day, align: true, soft: true, key: identity}
  shadow: {rate: 1/hour, shadow: true, key: global}
  bucket: {rate: 1/hour, algorithm: token-bucket, key: identity}`)
	require.NoError(t, s.Ping(t.Context()))

	var trips, locking atomic.Int64
	proxy.Tap(func(piece string) {
		trips.Add(int64(strings.Count(piece, "LOCK TABLE ratelimit_counters")))
		locking.Add(int64(strings.Count(piece, "ROW EXCLUSIVE")))
	})
	fixed := []string{"plain", "monthly", "soft", "shadow"}
	for _, step := range []struct {
		id             string
		policies       []string
		outcome        core.Outcome
		trips, locking int64
	}{
		{"ann", fixed, core.Allowed, 1, 1},
		{"bob", fixed, core.Allowed, 1, 1},
		{"bob", fixed[1:], core.Allowed, 1, 1},
		{"ann", fixed, core.Rejected, 1, 1},
		{"ann", []string{"bucket"}, core.Allowed, 2, 1},
		{"ann", []string{"bucket"}, core.Rejected, 1, 0},
	} {
		d, err := s.Take(t.Context(), user(step.id), step.policies...)
		require.NoError(t, err)
		assert.Equal(t, step.outcome, d.Outcome, step)
		assert.Equal(t, []int64{step.trips, step.locking}, []int64{trips.Swap(0), locking.Swap(0)}, step)
	}
}

// The stripes of all counters, and the turn of none.
const everyStripe = "SELECT count(pg_advisory_lock(x'e109acee'::int, n)) FROM generate_series(0, 2047) n"

func TestALockThatIsHeldIsNoOutage(t *testing.T) {
	t.Parallel()
	for _, name := range bothWays {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := pgtest.Start(t)
			s := start(t, pgstore.Store{URL: server.URL()}, "{onStoreFailure: allow, policies: {p: {rate: 2/day, key: identity, algorithm: "+name+"}}}")
			redistest.Await(t, "the tables", func() bool { return s.Ping(t.Context()) == nil })
			db := connect(t, server)

			db.do(everyStripe)
			var waiting sync.WaitGroup
			waiting.Go(func() { assert.False(t, isLocal(s.take("ann")), "it waits for longer than a timeout") })
			time.Sleep(1500 * time.Millisecond)
			db.do("SELECT pg_advisory_unlock_all()")
			waiting.Wait()

			db.do(everyStripe)
			assert.Equal(t, map[core.Outcome]int{core.Allowed: 1, core.Rejected: 9}, parallel(10, func(int) core.Decision { return s.take("ann") }))
			assert.Zero(t, s.log.Count("the store is down"))
			db.do("SELECT pg_advisory_unlock_all()")
			redistest.Await(t, "the backlog", func() bool { return s.used("ann", "p") == 2 })
		})
	}
}

// PostgreSQL has one table for the locks of all sessions, which a flood or the application can fill.
func TestAFullTableOfLocksIsNoOutage(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	s := start(t, pgstore.Store{URL: server.URL()}, allowing)
	redistest.Await(t, "the tables", func() bool { return s.Ping(t.Context()) == nil })
	db := connect(t, server)
	_, err := db.Exec(t.Context(), "SELECT pg_advisory_lock(n) FROM generate_series(1, 1000000) n")
	require.ErrorContains(t, err, "out of shared memory")

	counts := parallel(300, func(i int) core.Decision {
		time.Sleep(time.Duration(i) * time.Millisecond)
		return s.take("ann")
	})
	assert.Equal(t, map[core.Outcome]int{core.Allowed: 50, core.Rejected: 250}, counts)
	assert.Contains(t, s.log.String(), "max_locks_per_transaction")
	assert.Zero(t, s.log.Count("the store is down"))

	require.NoError(t, db.Close(t.Context()))
	redistest.Await(t, "the backlog", func() bool { return s.used("ann", "p") == 50 })
}

func TestOneClientsLockLeavesConnectionsForTheOthers(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	far := redistest.StartProxy(t, server.Addr, 4*time.Millisecond)
	s, db := start(t, pgstore.Store{URL: pgtest.URLAt(far.Addr)}, "{onStoreFailure: allow, policies: {p: {rate: 9/day, key: identity}}}"), connect(t, server)
	redistest.Await(t, "the tables", func() bool { return s.Ping(t.Context()) == nil })
	require.False(t, isLocal(s.take("ann")))
	db.do("SELECT pg_advisory_lock(x'e109acee'::int, (get_byte(key, 0) * 256 + get_byte(key, 1)) % 2048) FROM ratelimit_counters")

	var stuck sync.WaitGroup
	for range 3 {
		stuck.Go(func() { assert.True(t, isLocal(s.take("ann"))) })
		time.Sleep(15 * time.Millisecond)
	}
	assert.Zero(t, s.used("bob", "p"))
	assert.False(t, isLocal(s.take("bob")))
	stuck.Wait()
	assert.Zero(t, s.log.Count("the store is down"))
	db.do("SELECT pg_advisory_unlock_all()")
}

// The lock's holder sends a request back to the pool, whose only connection the application then takes.
func TestASecondTryWaitsForAConnectionToo(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	pool, err := pgxpool.New(t.Context(), server.URL()+"&pool_max_conns=1")
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	s, db := start(t, pgstore.Store{Pool: pool}, allowing), connect(t, server)
	redistest.Await(t, "the tables", func() bool { return s.Ping(t.Context()) == nil })

	db.do(everyStripe)
	var waiting sync.WaitGroup
	waiting.Go(func() { assert.Equal(t, core.Allowed, s.take("ann").Outcome) })
	redistest.Await(t, "a wait for the lock", func() bool { return value[bool](db, "SELECT bool_or(NOT granted) FROM pg_locks") })
	held, err := pool.Acquire(t.Context())
	require.NoError(t, err)
	db.do("SELECT pg_advisory_unlock_all()")
	time.Sleep(1500 * time.Millisecond) // longer than the timeout
	held.Release()
	waiting.Wait()
	assert.Zero(t, s.log.Count("the store is down"))
	assert.EqualValues(t, 1, s.used("ann", "p"))
}

func TestAMessageThatIsCutOffTakesNoLock(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	proxy := redistest.StartProxy(t, server.Addr, 0)
	s := start(t, pgstore.Store{URL: pgtest.URLAt(proxy.Addr)}, byDefault)
	redistest.Await(t, "the tables", func() bool { return s.Ping(t.Context()) == nil })

	proxy.SilenceAt("}}$$") // the end of the shortcut's terms, which come after its locks
	assert.True(t, isLocal(s.take("ann")))
	assert.Zero(t, value[int](connect(t, server), "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"))
}

// The algorithm has a rival write first, so that the server loses a race, and then takes its turn.
func TestASilentServerLosesItsTurn(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	db := connect(t, server)
	if value[int](db, "SELECT current_setting('server_version_num')::int") < 90600 {
		t.Skip("this PostgreSQL cannot end an idle transaction")
	}
	const file = "policies: {p: {rate: 5/hour, key: identity, algorithm: custom}}"
	plain := *algorithm.FixedWindow
	plain.Name = "custom"
	rival := start(t, pgstore.Store{URL: server.URL()}, file, config.WithAlgorithm(&plain))
	redistest.Await(t, "the tables", func() bool { return rival.Ping(t.Context()) == nil })

	losing := plain
	var once sync.Once
	losing.Step = func(r *algorithm.Rule, s algorithm.State, now, cost int64) algorithm.Outcome {
		once.Do(func() { rival.take("ann") })
		return plain.Step(r, s, now, cost)
	}
	proxy := redistest.StartProxy(t, server.Addr, 0)
	proxy.SilenceAt("COMMIT;")
	s := start(t, pgstore.Store{URL: pgtest.URLAt(proxy.Addr), Timeout: 2 * time.Second}, file, config.WithAlgorithm(&losing))
	var stuck sync.WaitGroup
	defer stuck.Wait()
	stuck.Go(func() { s.take("ann") })
	redistest.Await(t, "its turn", func() bool {
		return value[bool](db, "SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND objid::bigint BETWEEN 2048 AND 2147483647")
	})

	assert.False(t, isLocal(rival.take("bob")))
	assert.False(t, isLocal(rival.take("ann")))
	assert.EqualValues(t, 2, rival.used("ann", "p"))
	assert.Empty(t, rival.log.String())
}

// The release before turns held a counter's stripe from reading it until it had written it. Two of
// its servers never leave the stripe free.
func TestBesideServersOfTheLastRelease(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	far := pgtest.URLAt(redistest.StartProxy(t, server.Addr, 4*time.Millisecond).Addr)
	s := start(t, pgstore.Store{URL: far, Timeout: 5 * time.Second},
		"{onStoreFailure: deny, policies: {p: {rate: 999999/hour, key: identity}, bucket: {rate: 9999/hour, key: global, algorithm: token-bucket}}}")
	require.True(t, s.take("ann").Allowed())
	key := value[string](connect(t, server), "SELECT encode(key, 'hex') FROM ratelimit_counters")

	var over atomic.Bool
	var theirs atomic.Int64
	var oldServers sync.WaitGroup
	for range 2 {
		old := connectTo(t, far)
		oldServers.Go(func() {
			for ; !over.Load(); theirs.Add(1) {
				old.do("BEGIN; SELECT pg_advisory_xact_lock(x'e109acee'::int, x'" + key[:4] + "'::int % 2048)")
				used := value[int64](old, `SELECT ('x' || encode(substr(state, 9), 'hex'))::bit(64)::bigint FROM ratelimit_counters WHERE key = '\x`+key+`'`)
				old.do(fmt.Sprintf(`UPDATE ratelimit_counters SET state = overlay(state PLACING int8send(%d) FROM 9) WHERE key = '\x%s'; COMMIT`, used+1, key))
			}
		})
	}
	counts := parallel(400, func(i int) core.Decision {
		time.Sleep(time.Duration(i) * time.Millisecond)
		d, err := s.Take(t.Context(), user("ann"), []string{"p", "bucket"}[:1+i%2]...)
		assert.NoError(t, err)
		return d
	})
	over.Store(true)
	oldServers.Wait()
	assert.Equal(t, map[core.Outcome]int{core.Allowed: 400}, counts)
	assert.Equal(t, 401+theirs.Load(), s.used("ann", "p"))
}
