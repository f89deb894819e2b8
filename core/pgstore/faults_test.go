package pgstore_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/pgstore"
	"github.com/ratelimit/ratelimit/core/pgstore/internal/pgtest"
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

// A trigger holds up a transaction that then commits, and a lock one that then does not.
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

// The trigger fails what a full disk does: the rows that need room.
func TestAFullDiskRenewsNoQuota(t *testing.T) {
	t.Parallel()
	for _, name := range bothWays {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, file := pgtest.Start(t), "policies: {p: {rate: 1/day, key: identity, algorithm: "+name+"}}"
			first := start(t, on(server), file)
			require.Equal(t, map[core.Outcome]int{core.Allowed: 100}, parallel(100, func(i int) core.Decision { return first.take(fmt.Sprint("old", i)) }))
			connect(t, server).do(fillTheDisk)

			second := start(t, on(server), file)
			var renewed atomic.Int64
			parallel(1000, func(i int) core.Decision {
				if i%10 != 0 {
					return second.take(fmt.Sprint("new", i))
				}
				d := second.take(fmt.Sprint("old", i/10))
				if d.Allowed() {
					renewed.Add(1)
				}
				return d
			})
			assert.Zero(t, renewed.Load())
			assert.Equal(t, 1, second.log.Count("give it more room"))
			connect(t, server).do(emptyTheDisk) // so that closing has no backlog to wait for
		})
	}
}

// CREATE INDEX holds this lock, under which reads and rejections are answered.
func TestReadsDoNotEndAnOutageOfWrites(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	s, db := start(t, pgstore.Store{URL: server.URL()}, "policies: {p: {rate: 1/hour, key: identity, algorithm: token-bucket}}"), connect(t, server)
	redistest.Await(t, "the tables", func() bool { return s.Ping(t.Context()) == nil })
	require.False(t, isLocal(s.take("blocked")))

	db.do("BEGIN; LOCK ratelimit_counters IN SHARE MODE")
	for i := range 30 {
		assert.True(t, isLocal(s.take(fmt.Sprint(i))))
		assert.Equal(t, core.Rejected, s.take("blocked").Outcome)
	}
	assert.Equal(t, 1, s.log.Count("the store is down"))
	assert.Equal(t, 1, s.log.Count("such as CREATE INDEX"))
	assert.Zero(t, s.log.Count("the store is back"))

	db.do("COMMIT")
	redistest.Await(t, "the end", func() bool { return s.log.Count("the store is back") == 1 })
}

// Odyssey says so when it has lost the server, which may have committed.
func TestAPoolersErrorAtTheCommitIsChargedOnce(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	proxy := redistest.StartProxy(t, server.Addr, 0)
	s := start(t, pgstore.Store{URL: pgtest.URLAt(proxy.Addr)}, byDefault)
	redistest.Await(t, "the tables", func() bool { return s.Ping(t.Context()) == nil })

	// The shortcut's reply starts with the description of its four columns, which becomes an error.
	proxy.Reword("T\x00\x00\x00e\x00\x04nth\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00", "E\x00\x00\x00eSERROR\x00C08006\x00\x00")
	assert.True(t, isLocal(s.take("ann")))
	assert.Contains(t, s.log.String(), "08006")
	proxy.Reword("", "")
	redistest.Await(t, "the end", func() bool { return s.log.Count("the store is back") == 1 })
	require.NoError(t, s.Close()) // which delivers any backlog
	assert.EqualValues(t, 1, start(t, on(server), strict("10/hour")).used("ann", "p"))
}

func TestALostReplyIsChargedOnce(t *testing.T) {
	t.Parallel()
	for _, name := range bothWays {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, file := pgtest.Start(t), "policies: {p: {rate: 10/day, key: identity, algorithm: "+name+"}}"
			proxy := redistest.StartProxy(t, server.Addr, 0)
			s := start(t, pgstore.Store{URL: pgtest.URLAt(proxy.Addr)}, file)
			redistest.Await(t, "the tables", func() bool { return s.Ping(t.Context()) == nil })

			loseOne := sync.OnceFunc(proxy.LoseNextReply)
			proxy.Tap(func(piece string) {
				if strings.Contains(piece, "ROW EXCLUSIVE") {
					loseOne()
				}
			})
			assert.True(t, isLocal(s.take("ann")))
			redistest.Await(t, "the end", func() bool { return s.log.Count("the store is back") == 1 })
			require.NoError(t, s.Close()) // which delivers any backlog
			assert.EqualValues(t, 1, start(t, on(server), file).used("ann", "p"))
		})
	}
}
