package backlog_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/crowd"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/servertest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

func TestMain(m *testing.M) { servertest.Main(m) }

// The servers in this file have the default timeout and onStoreFailure.

func TestOutagesRenewNoQuota(t *testing.T) {
	t.Parallel()
	outages := map[string]func(*redistest.Server) (end func()){
		"killed": func(s *redistest.Server) func() { s.Kill(); return s.Restart },
		"frozen": func(s *redistest.Server) func() { s.Pause(); return s.Resume },
		"full": func(s *redistest.Server) func() {
			s.Do("config set maxmemory 1")
			return func() { s.Do("config set maxmemory 0") }
		},
	}
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := servertest.StartDurable(t)
			var files []string
			var servers []servertest.Server
			for _, a := range algorithm.Builtin() {
				files = append(files, "policies: {p: {rate: 100/month, key: identity, algorithm: "+a.Name+"}}")
				servers = append(servers, servertest.Start(t, servertest.ByDefault(server), files[len(files)-1]))
			}
			admitted := make([]atomic.Int64, len(servers))
			takeEverywhere := func(n int) {
				crowd.Outcomes(len(servers), func(i int) (d core.Decision) {
					for range n {
						if servers[i].TakeAs("ann", "p").Allowed() {
							admitted[i].Add(1)
						}
					}
					return d
				})
			}
			for range 3 {
				takeEverywhere(1)
				end := begin(server)
				takeEverywhere(40)
				end()
				for _, s := range servers {
					s.AwaitDelivery()
				}
			}
			takeEverywhere(100)
			for i, file := range files {
				assert.EqualValues(t, 100, admitted[i].Load(), file)
				assert.EqualValues(t, 100, servertest.Stored(t, server, file, "ann").Used, file)
			}
		})
	}
}

func TestALateReplyIsAccountedForInEachMode(t *testing.T) {
	t.Parallel()
	want := map[core.FailureMode]int64{core.FailLocal: 21, core.FailAllow: 1, core.FailDeny: 1}
	for mode, used := range want {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			file := fmt.Sprintf("{onStoreFailure: %s, policies: {p: {rate: 100/hour, key: identity}}}", mode)
			s := servertest.Start(t, redisstore.Store{URL: "redis://" + redistest.StartProxy(t, server.Addr, 10*time.Millisecond).Addr}, file)
			s.TakeAs("ann", "p")
			servertest.Freeze(server, func() { crowd.Outcomes(20, func(int) core.Decision { return s.TakeAs("ann", "p") }) })
			s.AwaitDelivery()
			assert.Equal(t, used, servertest.Stored(t, server, file, "ann").Used)
		})
	}
}

func TestAnAdvanceComesBackAfterAnOutage(t *testing.T) {
	t.Parallel()
	server := servertest.StartDurable(t)
	const file = "policies: {p: {rate: 1000000/hour, key: identity, prefetch: true}}"
	s := servertest.Start(t, servertest.ByDefault(server), file)
	admitted := int64(0)
	redistest.Await(t, "an advance", func() bool {
		admitted += int64(len(s.Outcomes(50, "ann")))
		return servertest.Stored(t, server, file, "ann").Used > admitted
	})
	server.Kill()
	time.Sleep(600 * time.Millisecond) // the advance is due back
	admitted += int64(len(s.Outcomes(50, "ann")))
	server.Restart()
	s.AwaitDelivery()
	assert.Equal(t, admitted, servertest.Stored(t, server, file, "ann").Used)
}

func TestUseWhoseWindowHasEndedIsDropped(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	const file = "policies: {p: {rate: 5/300ms, key: identity}}"
	s := servertest.Start(t, servertest.ByDefault(server), file)
	s.TakeAs("connects", "p")
	server.Kill()
	s.Outcomes(5, "ann")
	time.Sleep(300 * time.Millisecond)
	server.Restart()
	s.AwaitDelivery()
	assert.Zero(t, servertest.Stored(t, server, file, "ann").Used)
}

func TestAResetInAnOutageReachesTheStore(t *testing.T) {
	t.Parallel()
	server := servertest.StartDurable(t)
	const file = "policies: {p: {rate: 5/hour, key: identity}}"
	s := servertest.Start(t, servertest.ByDefault(server), file)
	s.Outcomes(3, "ann")
	server.Kill()
	s.TakeAs("ann", "p")
	require.Error(t, s.Reset(t.Context(), servertest.User("ann"), "p"))
	s.TakeAs("ann", "p")
	server.Restart()
	s.AwaitDelivery()
	assert.EqualValues(t, 1, servertest.Stored(t, server, file, "ann").Used)
}

func TestCloseDeliversTheBacklog(t *testing.T) {
	t.Parallel()
	server := servertest.StartDurable(t)
	const file = "policies: {p: {rate: 100/hour, key: identity}}"
	s, unlucky := servertest.Start(t, servertest.ByDefault(server), file), servertest.Start(t, servertest.ByDefault(server), file)
	s.TakeAs("ann", "p")
	unlucky.TakeAs("bob", "p")
	server.Kill()
	s.Outcomes(9, "ann")
	unlucky.Outcomes(9, "bob")
	require.NoError(t, unlucky.Close())
	assert.Equal(t, 1, unlucky.Log.Count("that is lost"))

	server.Restart()
	redistest.Await(t, "Redis to load its data", func() bool { return server.Admin.Exists(t.Context(), "x").Err() == nil })
	require.NoError(t, s.Close())
	assert.Zero(t, s.Log.Count("that is lost"))
	assert.EqualValues(t, 10, servertest.Stored(t, server, file, "ann").Used)
}

func TestCloseWaitsForAStoreThatIsBackInTime(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	const file = "policies: {p: {rate: 100/hour, key: identity}}"
	pair := servertest.StartPair(t, redis, file)
	pair.Link.Refuse(true)
	pair.CutOff.Outcomes(30, "ann")
	time.AfterFunc(time.Second, func() { pair.Link.Refuse(false) })

	require.NoError(t, pair.CutOff.Close())
	assert.Zero(t, pair.CutOff.Log.Count("that is lost"))
	assert.EqualValues(t, 30, servertest.Stored(t, redis, file, "ann").Used)
}

// A server that has not seen a client opens a window of its own for her, which ends later than the store's.
func TestUseDoesNotMoveIntoALaterWindow(t *testing.T) {
	t.Parallel()
	for _, a := range []*algorithm.Algorithm{algorithm.FixedWindow, algorithm.ElasticWindow} {
		t.Run(a.Name, func(t *testing.T) {
			t.Parallel()
			clock := clockwork.NewFakeClock()
			file := "policies: {p: {rate: 10/8s, key: identity, algorithm: " + a.Name + "}}"
			pair := servertest.StartPair(t, redistest.Start(t), file, func(cfg *core.Config) { cfg.Clock = clock })
			pair.Other.TakeAs("ann", "p")
			var last core.Decision
			pair.InAnOutage(func() {
				clock.Advance(7 * time.Second)
				pair.CutOff.Outcomes(9, "ann")
				last = pair.CutOff.TakeAs("ann", "p")
				clock.Advance(1200 * time.Millisecond)
				pair.Other.TakeAs("ann", "p")
			})
			assert.EqualValues(t, 9, pair.Other.Left("ann", "p"))

			require.NoError(t, last.Cancel(t.Context()))
			assert.EqualValues(t, 9, pair.Other.Left("ann", "p"), "nor does its refund")
		})
	}
}

func TestUseJoinsAWindowThatItReachesInto(t *testing.T) {
	t.Parallel()
	clock := clockwork.NewFakeClock()
	pair := servertest.StartPair(t, redistest.Start(t), "policies: {p: {rate: 10/hour, key: identity}}", func(cfg *core.Config) { cfg.Clock = clock })
	pair.InAnOutage(func() {
		pair.CutOff.Outcomes(3, "ann")
		clock.Advance(time.Minute)
		pair.CutOff.Outcomes(3, "bob")
		clock.Advance(time.Second) // as between two servers that find the store's return
		pair.Other.TakeAs("bob", "p")
		pair.Other.TakeAs("ann", "p")
		clock.Advance(time.Minute)
		pair.CutOff.Outcomes(3, "ann")
	})
	assert.EqualValues(t, 3, pair.Other.Left("ann", "p"))
	assert.EqualValues(t, 6, pair.Other.Left("bob", "p"))
}
