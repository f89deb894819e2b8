package redisstore_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

const (
	overridesKey = "ratelimit:v1:overrides"
	lostLine     = `level=ERROR msg="ratelimit: the store has lost changes to the overrides`
)

func (s service) block(id string) {
	_, err := s.Block(s.t.Context(), core.Override{Identity: id, For: time.Hour})
	require.NoError(s.t, err)
}

func (s service) lift(id string) {
	_, err := s.Lift(s.t.Context(), core.Override{Identity: id})
	require.NoError(s.t, err)
}

// inForce reads the store's log, and returns what the server then goes by.
func (s service) inForce() (all []string) {
	overrides, err := s.Overrides(s.t.Context())
	require.NoError(s.t, err)
	for _, o := range overrides {
		all = append(all, o.Kind+" "+o.Identity)
	}
	return all
}

// awaitInStore waits until a new server finds exactly these overrides.
func awaitInStore(t *testing.T, server *redistest.Server, want ...string) {
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.ElementsMatch(c, want, start(t, on(server), twoAnHour()).inForce())
	}, 20*time.Second, 100*time.Millisecond)
}

func TestVanishedOverridesAreWrittenBack(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*redistest.Server){
		"restarted empty": (*redistest.Server).Restart,
		"evicted":         func(server *redistest.Server) { server.Do("del " + overridesKey) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			s, other := start(t, byDefault(server), twoAnHour()), start(t, byDefault(server), twoAnHour())
			s.take("cy", "p")
			s.block("ann")
			s.block("lifted")
			s.lift("lifted")
			_, err := s.Override(t.Context(), core.Override{Identity: "bob", Policy: "p", Rate: "9/hour", For: time.Hour})
			require.NoError(t, err)
			_, err = s.Grant(t.Context(), core.Override{Identity: "cy", Policy: "p", Units: 5})
			require.NoError(t, err)
			require.NoError(t, other.Ping(t.Context()))

			lose(server)
			for range 70 { // longer than a poll
				require.True(t, other.take("ann", "p").Blocked())
				time.Sleep(10 * time.Millisecond)
			}
			awaitInStore(t, server, "block ann", "override bob", "grant cy")
			assert.Positive(t, s.log.Count(lostLine)+other.log.Count(lostLine))
			assert.EqualValues(t, 2+5, stored(t, server, twoAnHour(), "cy").Limit, "a grant that two servers know counts once")
			assert.InDelta(t, time.Hour, server.Admin.PTTL(t.Context(), overridesKey).Val(), float64(2*time.Minute))
		})
	}
}

// behindProxy returns a server that can be cut off, so that it misses what happens meanwhile.
func behindProxy(t *testing.T, server *redistest.Server) (service, *redistest.Proxy) {
	proxy := redistest.StartProxy(t, server.Addr, 0)
	return start(t, redisstore.Store{URL: "redis://" + proxy.Addr}, twoAnHour()), proxy
}

func TestALogThatWasRolledBackAndHasGrownAgain(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s, proxy := behindProxy(t, server)
	s.block("ann")
	server.Do("save")
	s.block("bob")

	proxy.Refuse(true)
	server.Restart()
	start(t, on(server), twoAnHour()).block("cy") // at the position that bob's had
	proxy.Refuse(false)

	redistest.Await(t, "the new block", func() bool { return s.take("cy", "p").Blocked() })
	awaitInStore(t, server, "block ann", "block bob", "block cy")
	assert.Equal(t, 1, s.log.Count(lostLine))
}

func TestWhatWasLiftedStaysLifted(t *testing.T) {
	t.Parallel()
	t.Run("after a snapshot from before", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		s := start(t, byDefault(server), twoAnHour())
		s.block("ann")
		raiseBob := func(length time.Duration) {
			_, err := s.Override(t.Context(), core.Override{Identity: "bob", Policy: "p", Rate: "9/hour", For: length})
			require.NoError(t, err)
		}
		raiseBob(24 * time.Hour)
		server.Do("save")
		s.lift("ann")
		raiseBob(time.Second)
		server.Restart()
		awaitInStore(t, server)
		assert.False(t, s.take("ann", "p").Blocked())

		s.block("ann")
		awaitInStore(t, server, "block ann")
	})

	t.Run("although a server has missed the lift", func(t *testing.T) {
		t.Parallel()
		for _, staleFirst := range []bool{true, false} {
			server := redistest.Start(t)
			s, toInformed := behindProxy(t, server)
			stale, toStale := behindProxy(t, server)
			s.block("ann")
			s.block("bob")
			require.NoError(t, stale.Ping(t.Context()))
			toStale.Refuse(true)
			s.lift("ann")
			toInformed.Refuse(true)
			server.Restart()

			if staleFirst {
				toStale.Refuse(false)
				awaitInStore(t, server, "block ann", "block bob")
			}
			toInformed.Refuse(false)
			awaitInStore(t, server, "block bob")
			toStale.Refuse(false)
			assert.Equal(t, []string{"block bob"}, stale.inForce())
			assert.Equal(t, []string{"block bob"}, s.inForce())
		}
	})
}

func TestAFullRedisTakesABlock(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s, other := start(t, byDefault(server), twoAnHour()), start(t, byDefault(server), twoAnHour())
	server.Do("config set maxmemory 1")
	s.block("ann") // which starts the list
	s.block("bob")
	s.lift("ann")
	assert.Equal(t, []string{"block bob"}, other.inForce())
}

func TestAServerThatStartsInAnOutageSaysThatItKnowsNoBlocks(t *testing.T) {
	t.Parallel()
	server := startDurable(t)
	start(t, on(server), twoAnHour()).block("ann")
	server.Kill()

	s := start(t, byDefault(server), twoAnHour())
	require.Error(t, s.Ping(t.Context()))
	assert.True(t, s.take("ann", "p").Allowed())
	assert.Equal(t, 1, s.log.Count(`level=ERROR msg="ratelimit: this server has not been able to read the overrides, so it enforces no block`))

	server.Restart()
	redistest.Await(t, "Ping to pass", func() bool { return s.Ping(t.Context()) == nil })
	assert.True(t, s.take("ann", "p").Blocked())
}
