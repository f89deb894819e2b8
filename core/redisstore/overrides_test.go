package redisstore_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/servertest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

const (
	overridesKey = "ratelimit:v1:overrides"
	lostLine     = `level=ERROR msg="ratelimit: the store has lost changes to the overrides`
)

func block(s service, id string) {
	_, err := s.Block(s.T.Context(), core.Override{Identity: id, For: time.Hour})
	require.NoError(s.T, err)
}

func lift(s service, id string) {
	_, err := s.Lift(s.T.Context(), core.Override{Identity: id})
	require.NoError(s.T, err)
}

// inForce reads the store's log, and returns what the server then goes by.
func inForce(s service) (all []string) {
	overrides, err := s.Overrides(s.T.Context())
	require.NoError(s.T, err)
	for _, o := range overrides {
		all = append(all, o.Kind+" "+o.Identity)
	}
	return all
}

// awaitInStore waits until a new server finds exactly these overrides.
func awaitInStore(t *testing.T, server *redistest.Server, want ...string) {
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.ElementsMatch(c, want, inForce(start(t, on(server), twoAnHour())))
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
			s, other := start(t, servertest.ByDefault(server), twoAnHour()), start(t, servertest.ByDefault(server), twoAnHour())
			s.TakeAs("cy", "p")
			block(s, "ann")
			block(s, "lifted")
			lift(s, "lifted")
			_, err := s.Override(t.Context(), core.Override{Identity: "bob", Policy: "p", Rate: "9/hour", For: time.Hour})
			require.NoError(t, err)
			_, err = s.Grant(t.Context(), core.Override{Identity: "cy", Policy: "p", Units: 5})
			require.NoError(t, err)
			require.NoError(t, other.Ping(t.Context()))

			lose(server)
			for range 70 { // longer than a poll
				require.True(t, other.TakeAs("ann", "p").Blocked())
				time.Sleep(10 * time.Millisecond)
			}
			awaitInStore(t, server, "block ann", "override bob", "grant cy")
			assert.Positive(t, s.Log.Count(lostLine)+other.Log.Count(lostLine))
			assert.EqualValues(t, 2+5, servertest.Stored(t, server, twoAnHour(), "cy").Limit, "a grant that two servers know counts once")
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
	block(s, "ann")
	server.Do("save")
	block(s, "bob")

	proxy.Refuse(true)
	server.Restart()
	block(start(t, on(server), twoAnHour()), "cy") // at the position that bob's had
	proxy.Refuse(false)

	redistest.Await(t, "the new block", func() bool { return s.TakeAs("cy", "p").Blocked() })
	awaitInStore(t, server, "block ann", "block bob", "block cy")
	assert.Equal(t, 1, s.Log.Count(lostLine))
}

func TestWhatWasLiftedStaysLifted(t *testing.T) {
	t.Parallel()
	t.Run("after a snapshot from before", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		s := start(t, servertest.ByDefault(server), twoAnHour())
		block(s, "ann")
		raiseBob := func(length time.Duration) {
			_, err := s.Override(t.Context(), core.Override{Identity: "bob", Policy: "p", Rate: "9/hour", For: length})
			require.NoError(t, err)
		}
		raiseBob(24 * time.Hour)
		server.Do("save")
		lift(s, "ann")
		raiseBob(time.Second)
		server.Restart()
		awaitInStore(t, server)
		assert.False(t, s.TakeAs("ann", "p").Blocked())

		block(s, "ann")
		awaitInStore(t, server, "block ann")
	})

	t.Run("although a server has missed the lift", func(t *testing.T) {
		t.Parallel()
		for _, staleFirst := range []bool{true, false} {
			server := redistest.Start(t)
			s, toInformed := behindProxy(t, server)
			stale, toStale := behindProxy(t, server)
			block(s, "ann")
			block(s, "bob")
			require.NoError(t, stale.Ping(t.Context()))
			toStale.Refuse(true)
			lift(s, "ann")
			toInformed.Refuse(true)
			server.Restart()

			if staleFirst {
				toStale.Refuse(false)
				awaitInStore(t, server, "block ann", "block bob")
			}
			toInformed.Refuse(false)
			awaitInStore(t, server, "block bob")
			toStale.Refuse(false)
			assert.Equal(t, []string{"block bob"}, inForce(stale))
			assert.Equal(t, []string{"block bob"}, inForce(s))
		}
	})
}

func TestAFullRedisTakesABlock(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s, other := start(t, servertest.ByDefault(server), twoAnHour()), start(t, servertest.ByDefault(server), twoAnHour())
	server.Do("config set maxmemory 1")
	block(s, "ann") // which starts the list
	block(s, "bob")
	lift(s, "ann")
	assert.Equal(t, []string{"block bob"}, inForce(other))
}

func TestAServerThatStartsInAnOutageSaysThatItKnowsNoBlocks(t *testing.T) {
	t.Parallel()
	server := servertest.StartDurable(t)
	block(start(t, on(server), twoAnHour()), "ann")
	server.Kill()

	s := start(t, servertest.ByDefault(server), twoAnHour())
	require.Error(t, s.Ping(t.Context()))
	assert.True(t, s.TakeAs("ann", "p").Allowed())
	assert.Equal(t, 1, s.Log.Count(`level=ERROR msg="ratelimit: this server has not been able to read the overrides, so it enforces no block`))

	server.Restart()
	redistest.Await(t, "Ping to pass", func() bool { return s.Ping(t.Context()) == nil })
	assert.True(t, s.TakeAs("ann", "p").Blocked())
}
