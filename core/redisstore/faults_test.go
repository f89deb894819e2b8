package redisstore_test

import (
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/servertest"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// duringOutage is what three requests get under each onStoreFailure.
var duringOutage = map[core.FailureMode][]core.Outcome{
	core.FailAllow: {core.FailedOpen, core.FailedOpen, core.FailedOpen},
	core.FailLocal: twoThenRejected,
	core.FailDeny:  {core.Unavailable, core.Unavailable, core.Unavailable},
}

func inEachMode(t *testing.T, test func(t *testing.T, mode core.FailureMode, file string)) {
	for mode := range duringOutage {
		t.Run(string(mode), func(t *testing.T) { test(t, mode, twoAnHour("onStoreFailure:", mode)) })
	}
}

// awaitRecovery sends requests until the log has a return of the store for each of its outages.
func awaitRecovery(s service) {
	redistest.Await(s.T, "the store to be back", func() bool {
		s.TakeAs(rand.Text(), "p")
		return s.Log.Count("the store is back") >= s.Log.Count("the store is down")
	})
}

func TestOutages(t *testing.T) {
	type server = *redistest.Server
	for name, fault := range map[string]struct {
		begin, end func(server)
		cold       bool
		logged     string
	}{
		"down at start-up": {(*redistest.Server).Kill, (*redistest.Server).Restart, true, "connection refused"},
		"killed":           {(*redistest.Server).Kill, (*redistest.Server).Restart, false, "connection refused"},
		"paused":           {(*redistest.Server).Pause, (*redistest.Server).Resume, false, "within"},
		"read-only replica": {
			func(s server) { s.Do("replicaof 127.0.0.1 " + redistest.FreePort(t)) },
			func(s server) { s.Do("replicaof no one") }, false, "read-only replica",
		},
		"wrong password": {
			func(s server) { s.Do("acl setuser app resetpass >other") },
			func(s server) { s.Do("acl setuser app >hunter2") }, true, "refused the user name or password",
		},
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t, "user app on >hunter2 ~* +@all")
			services := map[core.FailureMode]service{}
			for mode := range duringOutage {
				s := start(t, redisstore.Store{URL: "redis://app:hunter2@" + server.Addr, Prefix: string(mode)}, twoAnHour("onStoreFailure:", mode))
				if services[mode] = s; !fault.cold {
					require.Equal(t, twoThenRejected, s.Outcomes(3, "before"))
				}
			}
			fault.begin(server)
			for mode, s := range services {
				began := time.Now()
				assert.Equal(t, duringOutage[mode], s.Outcomes(3, "during"), mode)
				s.Outcomes(500, "flood")
				assert.Less(t, time.Since(began), 2*time.Second, "three timeouts, and then no waiting")
			}
			fault.end(server)
			ended := time.Now()
			for _, s := range services {
				awaitRecovery(s)
			}
			assert.Less(t, time.Since(ended), 2*time.Second)
			for _, s := range services {
				assert.Equal(t, twoThenRejected, s.Outcomes(3, "after"))
				assert.Equal(t, 2+s.Log.Count("level=ERROR"), s.Log.Count("\n"), s.Log)
				assert.Equal(t, name == "wrong password", s.Log.Count("level=ERROR msg=\"ratelimit: the store will not work") == 1)
				assert.Equal(t, fault.cold, s.Log.Count("level=ERROR msg=\"ratelimit: this server has not been able to read the overrides") == 1)
				assert.Equal(t, fault.cold, s.Log.Count("level=ERROR") > 0)
				assert.Contains(t, s.Log.String(), fault.logged)
				assert.NotContains(t, s.Log.String(), "hunter2")
			}
		})
	}
}

func TestFaultsThatAreNoOutage(t *testing.T) {
	server := redistest.Start(t)
	for name, fault := range map[string]func(){
		"restarted empty": server.Restart,
		"scripts flushed": func() { server.Do("script flush") },
	} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, _ core.FailureMode, file string) {
				s := start(t, fresh(on(server))(t), file)
				s.TakeAs("before", "p")
				fault()
				assert.Equal(t, twoThenRejected, s.Outcomes(3, "after"))
				assert.Empty(t, s.Log.String())
			})
		})
	}
}

func TestARememberedRejectionIsNoRecovery(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := start(t, on(server), "policies: {p: {rate: 2/hour, key: identity}}", stoppedClock)
	assert.Equal(t, twoThenRejected, s.Outcomes(3, "ann"))
	server.Kill()
	s.TakeAs("bob", "p")
	s.TakeAs("ann", "p")
	assert.Zero(t, s.Log.Count("the store is back"))
}

func TestOutOfMemoryCountsLocally(t *testing.T) {
	server := redistest.Start(t)
	inEachMode(t, func(t *testing.T, _ core.FailureMode, file string) {
		s := start(t, fresh(on(server))(t), file)
		server.Do("config set maxmemory 1")
		assert.Equal(t, twoThenRejected, s.Outcomes(3, "ann"))
		assert.Equal(t, 1, s.Log.Count("ratelimit: the store is full"), s.Log)
		server.Do("config set maxmemory 0")
		assert.Zero(t, s.Left("ann", "p"))
	})
}

// The words are those of Dragonfly's source, and of Upstash's manual.
func TestAFullServerOfAnotherKindIsNoOutage(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Do("config set maxmemory 1")
	for _, words := range []string{"ERR Out of memory", "ERR DB capacity quota exceeded"} {
		proxy := redistest.StartProxy(t, server.Addr, 0)
		proxy.Reword("OOM command not allowed when used memory", words)
		s := start(t, redisstore.Store{URL: "redis://" + proxy.Addr, Timeout: patient}, twoAnHour("onStoreFailure: allow"))
		assert.Equal(t, twoThenRejected, s.Outcomes(3, "ann"))
		assert.Regexp(t, "the store is full.*"+words, s.Log.String())
		assert.NotContains(t, s.Log.String(), "OOM")
	}
}

func TestForeignValuesHeal(t *testing.T) {
	server := redistest.Start(t)
	inEachMode(t, func(t *testing.T, mode core.FailureMode, _ string) {
		for _, name := range []string{"fixed-window", "moving-window"} {
			s := start(t, on(server), fmt.Sprintf("{onStoreFailure: %s, policies: {p: {rate: 2/hour, key: identity, algorithm: %s}}}", mode, name))
			for _, plant := range []string{"set %s 7", "set %s \x01zzzzzzzzzzzzzzzzzzzzzzzz", "hset %s a b", "rpush %s a b c"} {
				require.NoError(t, s.Reset(t.Context(), user("ann"), "p"))
				server.Do("flushall")
				s.TakeAs("ann", "p")
				key := server.Keys()[0]
				server.Do("del " + key)
				server.Do(fmt.Sprintf(plant, key))
				assert.Equal(t, twoThenRejected, s.Outcomes(3, "ann"), "%s: %s", name, plant)
			}
			assert.Empty(t, s.Log.String())
		}
	})
}

func TestAKeyWithoutExpiryGetsOne(t *testing.T) {
	server := redistest.Start(t)
	inEachMode(t, func(t *testing.T, _ core.FailureMode, file string) {
		server.Do("flushall")
		clock := clockwork.NewFakeClock()
		s := start(t, on(server), file, func(cfg *core.Config) { cfg.Clock = clock })
		s.TakeAs("ann", "p")
		key := server.Keys()[0]
		assertExpires := func(when string) {
			assert.InDelta(t, time.Hour, server.Admin.PTTL(t.Context(), key).Val(), float64(2*time.Minute), when)
		}

		server.Do("persist " + key)
		assert.Equal(t, twoThenRejected[1:], s.Outcomes(2, "ann"))
		assertExpires("once it rejects")

		server.Do("persist " + key)
		clock.Advance(time.Hour)
		assert.True(t, s.TakeAs("ann", "p").Allowed())
		assertExpires("with its next window")
	})
}

func TestALostReplyIsChargedOnceAtMost(t *testing.T) {
	proxy := redistest.StartProxy(t, redistest.Start(t, "maxmemory-policy volatile-lru").Addr, 0)
	retrying := redis.NewClient(&redis.Options{Addr: proxy.Addr, MaxRetries: 5, PoolSize: 1})
	defer func() { require.NoError(t, retrying.Close()) }()
	inEachMode(t, func(t *testing.T, mode core.FailureMode, file string) {
		s := start(t, fresh(redisstore.Store{Client: retrying})(t), file)
		s.TakeAs("connects", "p")
		redistest.Await(t, "the warning that ends connecting", func() bool { return s.Log.Count("may evict") == 1 })
		proxy.LoseNextReply()
		assert.Equal(t, duringOutage[mode][:1], s.Outcomes(1, "ann"))
		want := map[core.FailureMode]int64{core.FailLocal: 1, core.FailAllow: 2, core.FailDeny: 2}
		assert.Equal(t, want[mode], s.Left("ann", "p"), "what was not counted locally comes back")
	})
}

func TestALoneCallerIsNotHeldUpEither(t *testing.T) {
	server := redistest.Start(t)
	s := start(t, redisstore.Store{URL: server.URL(), Timeout: 500 * time.Millisecond}, twoAnHour("onStoreFailure: allow"))
	for i := range 200 {
		require.Equal(t, core.Allowed, s.TakeAs(fmt.Sprint(i), "p").Outcome)
	}
	server.Pause()
	began := time.Now()
	assert.True(t, s.TakeAs("ann", "p").Allowed())
	assert.Less(t, time.Since(began), 2*time.Second)
	assert.Equal(t, core.FailedOpen, s.TakeAs("bob", "p").Outcome)
	server.Resume()
	awaitRecovery(s)
	assert.Equal(t, twoThenRejected, s.Outcomes(3, "after"))
}

func TestWhatTimedOutBeforeItWasSentIsNotCharged(t *testing.T) {
	server := redistest.Start(t)
	deaf := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1})
	defer func() { require.NoError(t, deaf.Close()) }()
	s := start(t, redisstore.Store{Client: deaf}, twoAnHour("onStoreFailure: allow"))
	s.TakeAs("loads the script", "p")
	time.Sleep(100 * time.Millisecond) // for the check of eviction, which would open a connection
	server.Do("flushall")
	server.Do("client kill type normal")
	before := server.ScriptCalls()

	server.Pause()
	began := time.Now()
	counts := parallel(200, func(i int) core.Decision { return s.TakeAs(fmt.Sprint(i), "p") })
	assert.Equal(t, map[core.Outcome]int{core.FailedOpen: 200}, counts)
	assert.Less(t, time.Since(began), 2*time.Second, "the timeout holds with a client that has none")
	server.Resume()
	redistest.Await(t, "the calls that were given up", func() bool { return server.ScriptCalls() > before })
	assert.Empty(t, server.Keys())
}

func TestALuaErrorIsABugOfItsRequestAlone(t *testing.T) {
	broken := *algorithm.FixedWindow
	broken.Name, broken.Lua = "broken", "return function(r, s) return s.missing + 1 end"
	server := redistest.Start(t)
	s := start(t, on(server), "policies: {p: {rate: 2/hour, key: identity}, bad: {rate: 1/hour, algorithm: broken}}",
		func(cfg *core.Config) { cfg.Algorithms = []*algorithm.Algorithm{&broken} })
	counts := parallel(200, func(i int) core.Decision {
		if i%2 == 0 {
			return s.TakeAs(fmt.Sprint(i), "p")
		}
		d, err := s.Take(t.Context(), user("ann"), "p", "bad")
		assert.ErrorIs(t, err, store.ErrBug)
		return d
	})
	assert.Equal(t, 100, counts[core.Allowed])
	assert.EqualValues(t, 2, s.Left("ann", "p"))
}

func TestLocalCountingGoesOnFromTheLastAnswer(t *testing.T) {
	t.Parallel()
	for _, a := range algorithm.Builtin() {
		t.Run(a.Name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			file := "policies: {p: {rate: 100/month, key: identity, algorithm: " + a.Name + "}}"
			s, restarted := start(t, on(server), file), start(t, on(server), file)
			for _, id := range []string{"full", "killed"} {
				require.Equal(t, map[core.Outcome]int{core.Allowed: 99}, parallel(99, func(int) core.Decision { return s.TakeAs(id, "p") }))
			}
			oneMore := []core.Outcome{core.Allowed, core.Rejected, core.Rejected}
			server.Do("config set maxmemory 1")
			assert.Equal(t, oneMore, restarted.Outcomes(3, "full"))
			server.Kill()
			assert.Equal(t, oneMore, s.Outcomes(3, "killed"))
		})
	}
}

// Without their replies, the engine would have to take all these calls for charges, and refund them.
func TestLateRepliesShowWhichCallsWereCharged(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	const file = "policies: {p: {rate: 20/month, key: identity}}"
	s := start(t, servertest.ByDefault(server), file)
	s.Outcomes(19, "ann")
	servertest.Freeze(server, func() {
		assert.Equal(t, 1, parallel(100, func(int) core.Decision { return s.TakeAs("ann", "p") })[core.Allowed])
	})
	s.AwaitDelivery()
	assert.EqualValues(t, 20, servertest.Stored(t, server, file, "ann").Used)
}
