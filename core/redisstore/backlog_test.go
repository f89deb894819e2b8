package redisstore_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

// The servers in this file have the default timeout and onStoreFailure.

// startDurable runs a Redis that loses nothing at a restart.
func startDurable(t *testing.T) *redistest.Server {
	return redistest.Start(t, "appendonly yes", "appendfsync always")
}

func byDefault(server *redistest.Server) redisstore.Store { return redisstore.Store{URL: server.URL()} }

// awaitDelivery waits until the store is well and has the backlog. It sends no request.
func (s service) awaitDelivery() {
	counters := opaque.Engine(s.Engine).Counters
	redistest.Await(s.t, "the backlog to be delivered", func() bool { return counters.Store.Healthy() && counters.Backlog() == 0 })
}

// stored returns a quota as the store has it, read by a new server.
func stored(t *testing.T, server *redistest.Server, file, id string) core.Quota {
	witness := start(t, on(server), file)
	d, err := witness.Peek(t.Context(), user(id), "p")
	require.NoError(t, err)
	q := slices.Collect(d.Quotas())[0]
	require.False(t, q.Local)
	return q
}

// loginRecipe is the manual's.
const loginRecipe = `
policies:
  perIp: 600/minute
  failuresPerNetwork: {rate: 10/15 minutes, key: network, countStatus: [401, 403], ban: [15m, 1h, 1d], hidden: true}
default: [perIp, failuresPerNetwork]`

// login returns the response to one whose handler calls during, and then answers with a status.
func (s service) login(status int, during func()) *httptest.ResponseRecorder {
	handler := refadapter.Wrap(adapter.BeforeAuth(s.Engine), nil, nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		during()
		w.WriteHeader(status)
	}))
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/login", http.NoBody))
	return w
}

func (s service) goodLogin() int { return s.login(http.StatusOK, func() {}).Code }

// beginLogins returns once n correct ones are in their handlers. end lets them finish.
func (s service) beginLogins(n int) (end func()) {
	var begun, ended sync.WaitGroup
	proceed := make(chan struct{})
	begun.Add(n)
	for range n {
		ended.Go(func() {
			entered := sync.OnceFunc(begun.Done)
			defer entered()
			w := s.login(http.StatusOK, func() { entered(); <-proceed })
			assert.Equal(s.t, http.StatusOK, w.Code)
		})
	}
	begun.Wait()
	return func() { close(proceed); ended.Wait() }
}

func freeze(server *redistest.Server, during func()) {
	server.Pause()
	frozen := time.After(400 * time.Millisecond)
	during()
	<-frozen
	server.Resume()
}

func TestAnOutageBansNoHonestNetwork(t *testing.T) {
	t.Parallel()
	for name, trouble := range map[string]func(*redistest.Server, service){
		"frozen as they begin": func(server *redistest.Server, s service) {
			var end func()
			freeze(server, func() { end = s.beginLogins(10) })
			end()
		},
		"frozen as they end": func(server *redistest.Server, s service) { freeze(server, s.beginLogins(10)) },
		"frozen throughout": func(server *redistest.Server, s service) {
			freeze(server, func() { s.beginLogins(10)() })
		},
		"restarted as they end": func(server *redistest.Server, s service) {
			end := s.beginLogins(10)
			server.Kill()
			end()
			server.Restart()
		},
		"killed under their calls": func(server *redistest.Server, s service) {
			end := s.beginLogins(10)
			server.Pause()
			end()
			server.Restart()
		},
		"full as they end": func(server *redistest.Server, s service) {
			end := s.beginLogins(10)
			server.Do("config set maxmemory 1")
			end()
		},
	} {
		for next, nextAt := range []string{"the same server", "another server"} {
			t.Run(name+", then at "+nextAt, func(t *testing.T) {
				t.Parallel()
				server := startDurable(t)
				servers := []service{start(t, byDefault(server), loginRecipe), start(t, byDefault(server), loginRecipe)}
				for _, s := range servers {
					require.Equal(t, http.StatusOK, s.goodLogin())
				}
				trouble(server, servers[0])
				assert.Equal(t, http.StatusOK, servers[next].goodLogin())

				server.Do("config set maxmemory 0")
				servers[0].awaitDelivery()
				servers[1].awaitDelivery()
				servers[1].beginLogins(10)()
			})
		}
	}
}

// A server that is cut off cannot renew its open charges, and nor can one that has closed.
func TestOpenChargesThatHaveLapsedStartNoBan(t *testing.T) {
	t.Parallel()
	server, clock := redistest.Start(t), clockwork.NewFakeClock()
	onClock := func(cfg *core.Config) { cfg.Clock = clock }
	proxy := redistest.StartProxy(t, server.Addr, 0)
	s := start(t, redisstore.Store{URL: "redis://" + proxy.Addr}, loginRecipe, onClock)
	other := start(t, byDefault(server), loginRecipe, onClock)
	end := s.beginLogins(10)
	proxy.Refuse(true)
	end()
	clock.Advance(time.Minute)
	assert.Equal(t, "840", other.login(http.StatusOK, func() {}).Header().Get("Retry-After"), "the rest of the window")

	proxy.Refuse(false)
	s.awaitDelivery()
	end = s.beginLogins(10)
	require.NoError(t, s.Close())
	end()
	clock.Advance(time.Minute)
	assert.Equal(t, "840", other.login(http.StatusOK, func() {}).Header().Get("Retry-After"))

	clock.Advance(15 * time.Minute)
	for range 10 {
		require.Equal(t, http.StatusUnauthorized, other.login(http.StatusUnauthorized, func() {}).Code)
	}
	clock.Advance(time.Minute)
	assert.Equal(t, "900", other.login(http.StatusOK, func() {}).Header().Get("Retry-After"), "a ban")
}

func TestOtherServersOpenChargesAreNoUseInAnOutage(t *testing.T) {
	t.Parallel()
	for name, look := range map[string]func(service){
		"a login": func(s service) { s.goodLogin() },
		"a Peek":  func(s service) { _, _ = s.Peek(context.Background(), atTheOffice(), "failuresPerNetwork") },
		"Usage":   func(s service) { _, _ = s.Usage(context.Background(), atTheOffice()) },
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			busy, s := start(t, byDefault(server), loginRecipe), start(t, byDefault(server), loginRecipe)
			endOwn := s.beginLogins(1)
			end := busy.beginLogins(9)
			endOwn() // the answer to its refund has the nine too
			look(s)
			end()
			server.Kill()

			for range 10 {
				require.Equal(t, http.StatusUnauthorized, s.login(http.StatusUnauthorized, func() {}).Code)
			}
			assert.Equal(t, http.StatusTooManyRequests, s.goodLogin(), "real failures still count")
		})
	}
}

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
			server := startDurable(t)
			var files []string
			var servers []service
			for _, a := range algorithm.Builtin() {
				files = append(files, "policies: {p: {rate: 100/month, key: identity, algorithm: "+a.Name+"}}")
				servers = append(servers, start(t, byDefault(server), files[len(files)-1]))
			}
			admitted := make([]atomic.Int64, len(servers))
			takeEverywhere := func(n int) {
				parallel(len(servers), func(i int) (d core.Decision) {
					for range n {
						if servers[i].take("ann", "p").Allowed() {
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
					s.awaitDelivery()
				}
			}
			takeEverywhere(100)
			for i, file := range files {
				assert.EqualValues(t, 100, admitted[i].Load(), file)
				assert.EqualValues(t, 100, stored(t, server, file, "ann").Used, file)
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
			s := start(t, redisstore.Store{URL: "redis://" + redistest.StartProxy(t, server.Addr, 10*time.Millisecond).Addr}, file)
			s.take("ann", "p")
			freeze(server, func() { parallel(20, func(int) core.Decision { return s.take("ann", "p") }) })
			s.awaitDelivery()
			assert.Equal(t, used, stored(t, server, file, "ann").Used)
		})
	}
}

func TestAnAdvanceComesBackAfterAnOutage(t *testing.T) {
	t.Parallel()
	server := startDurable(t)
	const file = "policies: {p: {rate: 1000000/hour, key: identity, prefetch: true}}"
	s := start(t, byDefault(server), file)
	admitted := int64(0)
	redistest.Await(t, "an advance", func() bool {
		admitted += int64(len(s.outcomes(50, "ann")))
		return stored(t, server, file, "ann").Used > admitted
	})
	server.Kill()
	time.Sleep(600 * time.Millisecond) // the advance is due back
	admitted += int64(len(s.outcomes(50, "ann")))
	server.Restart()
	s.awaitDelivery()
	assert.Equal(t, admitted, stored(t, server, file, "ann").Used)
}

func TestUseWhoseWindowHasEndedIsDropped(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	const file = "policies: {p: {rate: 5/300ms, key: identity}}"
	s := start(t, byDefault(server), file)
	s.take("connects", "p")
	server.Kill()
	s.outcomes(5, "ann")
	time.Sleep(300 * time.Millisecond)
	server.Restart()
	s.awaitDelivery()
	assert.Zero(t, stored(t, server, file, "ann").Used)
}

func TestABanThatBeganInAnOutageHoldsEverywhere(t *testing.T) {
	t.Parallel()
	server := startDurable(t)
	const file = "policies: {p: {rate: 2/second, key: identity, ban: 1d}}"
	s := start(t, byDefault(server), file)
	s.take("ann", "p")
	server.Kill()
	s.outcomes(4, "ann")
	server.Restart()
	s.awaitDelivery()

	q := stored(t, server, file, "ann")
	assert.True(t, q.Banned)
	assert.InDelta(t, 24*time.Hour, q.Wait, float64(time.Minute))
	assert.InDelta(t, 24*time.Hour, s.take("ann", "p").RetryAfter, float64(time.Minute))
}

func TestAResetInAnOutageReachesTheStore(t *testing.T) {
	t.Parallel()
	server := startDurable(t)
	const file = "policies: {p: {rate: 5/hour, key: identity}}"
	s := start(t, byDefault(server), file)
	s.outcomes(3, "ann")
	server.Kill()
	s.take("ann", "p")
	require.Error(t, s.Reset(t.Context(), user("ann"), "p"))
	s.take("ann", "p")
	server.Restart()
	s.awaitDelivery()
	assert.EqualValues(t, 1, stored(t, server, file, "ann").Used)
}

func TestCloseDeliversTheBacklog(t *testing.T) {
	t.Parallel()
	server := startDurable(t)
	const file = "policies: {p: {rate: 100/hour, key: identity}}"
	s, unlucky := start(t, byDefault(server), file), start(t, byDefault(server), file)
	s.take("ann", "p")
	unlucky.take("bob", "p")
	server.Kill()
	s.outcomes(9, "ann")
	unlucky.outcomes(9, "bob")
	require.NoError(t, unlucky.Close())
	assert.Equal(t, 1, unlucky.log.Count("that is lost"))

	server.Restart()
	redistest.Await(t, "Redis to load its data", func() bool { return server.Admin.Exists(t.Context(), "x").Err() == nil })
	require.NoError(t, s.Close())
	assert.Zero(t, s.log.Count("that is lost"))
	assert.EqualValues(t, 10, stored(t, server, file, "ann").Used)
}

const threeSlots = "policies: {p: {concurrent: 3, key: identity}}"

var threeThenRejected = []core.Outcome{core.Allowed, core.Allowed, core.Allowed, core.Rejected}

func TestAServerNeverHoldsMoreSlotsThanTheLimit(t *testing.T) {
	t.Parallel()
	t.Run("taken in an outage", func(t *testing.T) {
		server := redistest.Start(t)
		s := start(t, byDefault(server), threeSlots)
		s.take("connects", "p")
		server.Kill()
		require.Equal(t, threeThenRejected, s.outcomes(4, "ann"))
		server.Restart()
		redistest.Await(t, "the store to be back", func() bool {
			d := s.take("ann", "p")
			require.False(t, d.Allowed())
			return !isLocal(d)
		})
		assert.EqualValues(t, 3, stored(t, server, threeSlots, "ann").Used)
	})
	t.Run("lost by the store", func(t *testing.T) {
		server := redistest.Start(t)
		const file = "policies: {p: {concurrent: 3, key: identity, lease: 1h}, calls: {rate: 9/hour, key: identity}}"
		s := start(t, byDefault(server), file)
		require.Equal(t, threeThenRejected, s.outcomes(4, "ann"))
		server.Restart()
		assert.Zero(t, s.left("ann", "p"))
		assert.Equal(t, map[core.Outcome]int{core.Rejected: 20}, parallel(20, func(int) core.Decision { return s.take("ann", "p", "calls") }))
		assert.EqualValues(t, 9, s.left("ann", "calls"), "a rejection spends nothing")
		witness := start(t, on(server), file)
		redistest.Await(t, "the slots to be written again", func() bool {
			d, _ := witness.Peek(t.Context(), user("ann"), "p")
			return slices.Collect(d.Quotas())[0].Used == 3
		})
	})
}

func TestAnIdleServerWritesItsSlotsAfterAnOutage(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	const file = "policies: {p: {concurrent: 3, key: identity, lease: 1h}}"
	s := start(t, byDefault(server), file)
	s.outcomes(2, "ann")
	server.Kill()
	redistest.Await(t, "the outage to be noticed", func() bool { return s.log.Count("the store is down") == 1 })
	server.Restart()
	witness := start(t, on(server), file)
	redistest.Await(t, "the slots", func() bool { return witness.left("ann", "p") == 1 })
}

func TestCloseUnderTrafficLeavesNoSlot(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	far := redisstore.Store{URL: "redis://" + redistest.StartProxy(t, server.Addr, 4*time.Millisecond).Addr, Timeout: patient}
	for range 5 {
		s := start(t, far, threeSlots)
		var taken atomic.Int64
		var wg sync.WaitGroup
		for range 32 {
			wg.Go(func() {
				for {
					if _, err := s.Take(t.Context(), user(fmt.Sprint(taken.Add(1))), "p"); err != nil {
						return
					}
				}
			})
		}
		redistest.Await(t, "traffic", func() bool { return taken.Load() > 200 })
		require.NoError(t, s.Close())
		wg.Wait()
		require.Empty(t, server.Keys())
	}
}

func atTheOffice() core.Subject { return core.Subject{IP: netip.MustParseAddr("192.0.2.1")} }
