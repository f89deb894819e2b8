package lease_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/servertest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

// The servers in this file have the default timeout and onStoreFailure.

func TestAnOutageBansNoHonestNetwork(t *testing.T) {
	t.Parallel()
	for name, trouble := range map[string]func(*redistest.Server, servertest.Server){
		"frozen as they begin": func(server *redistest.Server, s servertest.Server) {
			var end func()
			servertest.Freeze(server, func() { end = s.BeginLogins(10) })
			end()
		},
		"frozen as they end": func(server *redistest.Server, s servertest.Server) { servertest.Freeze(server, s.BeginLogins(10)) },
		"frozen throughout": func(server *redistest.Server, s servertest.Server) {
			servertest.Freeze(server, func() { s.BeginLogins(10)() })
		},
		"restarted as they end": func(server *redistest.Server, s servertest.Server) {
			end := s.BeginLogins(10)
			server.Kill()
			end()
			server.Restart()
		},
		"killed under their calls": func(server *redistest.Server, s servertest.Server) {
			end := s.BeginLogins(10)
			server.Pause()
			end()
			server.Restart()
		},
		"full as they end": func(server *redistest.Server, s servertest.Server) {
			end := s.BeginLogins(10)
			server.Do("config set maxmemory 1")
			end()
		},
	} {
		for next, nextAt := range []string{"the same server", "another server"} {
			t.Run(name+", then at "+nextAt, func(t *testing.T) {
				t.Parallel()
				server := servertest.StartDurable(t)
				servers := []servertest.Server{servertest.Start(t, servertest.ByDefault(server), servertest.LoginRecipe), servertest.Start(t, servertest.ByDefault(server), servertest.LoginRecipe)}
				for _, s := range servers {
					require.Equal(t, http.StatusOK, s.GoodLogin())
				}
				trouble(server, servers[0])
				assert.Equal(t, http.StatusOK, servers[next].GoodLogin())

				server.Do("config set maxmemory 0")
				servers[0].AwaitDelivery()
				servers[1].AwaitDelivery()
				servers[1].BeginLogins(10)()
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
	s := servertest.Start(t, redisstore.Store{URL: "redis://" + proxy.Addr}, servertest.LoginRecipe, onClock)
	other := servertest.Start(t, servertest.ByDefault(server), servertest.LoginRecipe, onClock)
	end := s.BeginLogins(10)
	proxy.Refuse(true)
	end()
	clock.Advance(time.Minute)
	assert.Equal(t, "840", other.Login(http.StatusOK, func() {}).Header().Get("Retry-After"), "the rest of the window")

	proxy.Refuse(false)
	s.AwaitDelivery()
	end = s.BeginLogins(10)
	require.NoError(t, s.Close())
	end()
	clock.Advance(time.Minute)
	assert.Equal(t, "840", other.Login(http.StatusOK, func() {}).Header().Get("Retry-After"))

	clock.Advance(15 * time.Minute)
	for range 10 {
		require.Equal(t, http.StatusUnauthorized, other.Login(http.StatusUnauthorized, func() {}).Code)
	}
	clock.Advance(time.Minute)
	assert.Equal(t, "900", other.Login(http.StatusOK, func() {}).Header().Get("Retry-After"), "a ban")
}

func TestOtherServersOpenChargesAreNoUseInAnOutage(t *testing.T) {
	t.Parallel()
	for name, look := range map[string]func(servertest.Server){
		"a login": func(s servertest.Server) { s.GoodLogin() },
		"a Peek": func(s servertest.Server) {
			_, _ = s.Peek(context.Background(), servertest.AtTheOffice(), "failuresPerNetwork")
		},
		"Usage": func(s servertest.Server) { _, _ = s.Usage(context.Background(), servertest.AtTheOffice()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			busy, s := servertest.Start(t, servertest.ByDefault(server), servertest.LoginRecipe), servertest.Start(t, servertest.ByDefault(server), servertest.LoginRecipe)
			endOwn := s.BeginLogins(1)
			end := busy.BeginLogins(9)
			endOwn() // the answer to its refund has the nine too
			look(s)
			end()
			server.Kill()

			for range 10 {
				require.Equal(t, http.StatusUnauthorized, s.Login(http.StatusUnauthorized, func() {}).Code)
			}
			assert.Equal(t, http.StatusTooManyRequests, s.GoodLogin(), "real failures still count")
		})
	}
}
