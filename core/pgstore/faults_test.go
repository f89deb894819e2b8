package pgstore_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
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
	"github.com/ratelimit/ratelimit/core/internal/testsupport/pgtest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/pgstore"
)

const twoPolicies = "{onStoreFailure: deny, policies: {own: {rate: 40/hour, key: identity}, all: {rate: 700/hour, key: global}}}"

// beAProcess takes once its input ends, and prints its outcomes.
func beAProcess(t *testing.T, url string, stage ...string) {
	s := start(t, pgstore.Store{URL: url, Timeout: patient}, twoPolicies)
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
	counts := map[core.Outcome]int{}
	for range 20 {
		for outcome, n := range parallel(20, func(i int) core.Decision {
			d, err := s.Take(t.Context(), user(fmt.Sprint(i)), stage...)
			assert.NoError(t, err)
			return d
		}) {
			counts[outcome] += n
		}
	}
	assert.Empty(t, s.log.String())
	fmt.Println(counts[core.Allowed], counts[core.Rejected])
}

func TestFourProcessesInOppositeOrders(t *testing.T) {
	if url := os.Getenv("PROCESS_ON"); url != "" {
		beAProcess(t, url, os.Getenv("FIRST"), os.Getenv("SECOND"))
		return
	}
	t.Parallel()
	server, policies := pgtest.Start(t), []string{"own", "all"}
	var inputs []io.Closer
	var processes sync.WaitGroup
	t.Cleanup(processes.Wait)
	var allowed, rejected atomic.Int64
	for i := range 4 {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run", "^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "PROCESS_ON="+server.URL(), "FIRST="+policies[i%2], "SECOND="+policies[1-i%2])
		input, _ := cmd.StdinPipe()
		pipe, _ := cmd.StdoutPipe()
		require.NoError(t, cmd.Start())
		output := bufio.NewReader(pipe)
		_, err := fmt.Fscanln(output, new(string))
		require.NoError(t, err)
		inputs = append(inputs, input)
		processes.Go(func() {
			text, _ := io.ReadAll(output)
			assert.NoError(t, cmd.Wait(), string(text))
			var yes, no int64
			_, _ = fmt.Sscan(string(text), &yes, &no) // the sums below tell
			allowed.Add(yes)
			rejected.Add(no)
		})
	}
	for _, input := range inputs {
		assert.NoError(t, input.Close())
	}
	processes.Wait()
	assert.Equal(t, []int64{700, 900}, []int64{allowed.Load(), rejected.Load()})

	s, sum := start(t, on(server), twoPolicies), int64(0)
	for i := range 20 {
		sum += s.used(fmt.Sprint(i), "own")
	}
	assert.EqualValues(t, 700, sum, "a rejected stage has charged nothing")
}

func TestWhatWasAdmittedOutlastsACrash(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, "synchronous_commit = off", "wal_writer_delay = 10s") // which would lose the last commits
	s := start(t, on(server), strict("1000000/month"))
	const callers = 16
	var admitted atomic.Int64
	var traffic sync.WaitGroup
	for range callers {
		traffic.Go(func() {
			for admitted.Load() < 100_000 && s.take("ann").Allowed() {
				admitted.Add(1)
			}
		})
	}
	redistest.Await(t, "traffic", func() bool { return admitted.Load() > 500 })
	require.NoError(t, server.Kill())
	traffic.Wait()
	require.NoError(t, s.Close())
	require.NoError(t, server.Restart())

	used := start(t, on(server), strict("1000000/month")).used("ann", "p")
	assert.GreaterOrEqual(t, used, admitted.Load())
	assert.LessOrEqual(t, used, admitted.Load()+callers)
}

const byDefault = "policies: {p: {rate: 10/hour, key: identity}}"

func TestAnOutageRenewsNoQuota(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	s := start(t, pgstore.Store{URL: server.URL()}, byDefault)
	redistest.Await(t, "the tables", func() bool { return s.Ping(t.Context()) == nil })
	admitted := func(n int) (yes int) {
		for range n {
			if s.take("ann").Allowed() {
				yes++
			}
		}
		return yes
	}
	require.Equal(t, 3, admitted(3))
	require.NoError(t, server.Kill())
	assert.Equal(t, 7, admitted(20))
	require.NoError(t, server.Restart())

	other := start(t, on(server), strict("10/hour"))
	redistest.Await(t, "the backlog", func() bool { return other.used("ann", "p") >= 10 })
	assert.EqualValues(t, 10, other.used("ann", "p"))
	assert.Zero(t, admitted(3))
}

func TestDeadConnectionsCostNoRequest(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	proxy := redistest.StartProxy(t, server.Addr, 0)
	s := start(t, pgstore.Store{URL: pgtest.URLAt(proxy.Addr), Timeout: patient}, strict("5000/hour"))
	for range 3 {
		assert.Equal(t, map[core.Outcome]int{core.Allowed: 1000}, parallel(1000, func(int) core.Decision { return s.take("ann") }))
		proxy.DropConnections()
	}
	assert.EqualValues(t, 3000, s.used("ann", "p"))
}

// A trigger holds up the second round trip, and a lock the first.
func TestASlowTransactionIsChargedOnce(t *testing.T) {
	t.Parallel()
	for name, steps := range map[string][2]string{
		"late in its commit": {`
			CREATE FUNCTION slow() RETURNS trigger AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END' LANGUAGE plpgsql SET lock_timeout = 0;
			CREATE TRIGGER slow BEFORE UPDATE ON ratelimit_counters FOR EACH ROW EXECUTE PROCEDURE slow();
			SELECT pg_advisory_lock(1)`, "SELECT pg_advisory_unlock(1)"},
		"late in its loading": {"BEGIN; LOCK ratelimit_counters", "COMMIT"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := pgtest.Start(t)
			s, db := start(t, pgstore.Store{URL: server.URL()}, byDefault), connect(t, server)
			other := start(t, on(server), strict("10/hour"))
			require.True(t, other.take("ann").Allowed())
			redistest.Await(t, "a connection", func() bool { return s.used("ann", "p") == 1 })

			db.do(steps[0])
			for q := range s.take("ann").Quotas() {
				assert.True(t, q.Local)
			}
			db.do(steps[1])
			redistest.Await(t, "the charge", func() bool { return other.used("ann", "p") >= 2 })
			require.NoError(t, s.Close()) // which delivers any backlog
			assert.EqualValues(t, 2, other.used("ann", "p"))
		})
	}
}

func TestAFrozenServerKeepsNoLock(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	if value[int](connect(t, server), "SELECT current_setting('server_version_num')::int") < 90600 {
		t.Skip("this PostgreSQL cannot end an idle transaction")
	}
	frozen, thaw := make(chan struct{}), make(chan struct{})
	freezeOnce := sync.OnceFunc(func() {
		close(frozen)
		<-thaw
	})
	freezing := *algorithm.FixedWindow
	freezing.Name = "freezing"
	freezing.Step = func(r *algorithm.Rule, s algorithm.State, now, cost int64) algorithm.Outcome {
		freezeOnce()
		return algorithm.FixedWindow.Step(r, s, now, cost)
	}
	s := start(t, pgstore.Store{URL: server.URL(), Timeout: 2 * time.Second}, "policies: {p: {rate: 5/hour, key: identity, algorithm: freezing}}", config.WithAlgorithm(&freezing))
	var stuck sync.WaitGroup
	stuck.Go(func() { s.take("ann") })
	<-frozen
	assert.Equal(t, core.Allowed, start(t, on(server), strict("5/hour")).take("ann").Outcome)
	close(thaw)
	stuck.Wait()
}

// Without spare places in the pool, it would take pgx's 15 s to get a new connection.
func TestSilentConnectionsAreReplaced(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, pgtest.Start(t).Addr, 2*time.Millisecond)
	s := start(t, pgstore.Store{URL: pgtest.URLAt(proxy.Addr)}, "policies: {p: {rate: 9999/hour, key: identity}}")
	redistest.Await(t, "four connections", func() bool {
		parallel(1000, func(i int) core.Decision { return s.take(fmt.Sprint(i)) })
		return proxy.Connections() >= 4
	})
	proxy.Silence()
	assert.Eventually(t, func() bool { return s.used("ann", "p") == 0 }, 14*time.Second, 50*time.Millisecond)
}

func TestAPoolThatIsUsedUpLetsNobodyPassUncounted(t *testing.T) {
	t.Parallel()
	pool, err := pgxpool.New(t.Context(), pgtest.Start(t).URL()+"&pool_max_conns=1")
	require.NoError(t, err)
	defer pool.Close()
	s := start(t, pgstore.Store{Pool: pool, Timeout: 500 * time.Millisecond}, "{onStoreFailure: allow, policies: {p: {rate: 1/hour, key: identity}}}")
	redistest.Await(t, "the tables", func() bool { return s.Ping(t.Context()) == nil })
	held, err := pool.Acquire(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []core.Outcome{core.Allowed, core.Rejected}, []core.Outcome{s.take("ann").Outcome, s.take("ann").Outcome})
	held.Release()
	require.NoError(t, s.Close())
}
