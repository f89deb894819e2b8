package redisstore_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/admin"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/servertest"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// watched is a server with a page, and with the state that its metrics would show.
type watched struct {
	service
	page  http.Handler
	state *atomic.Pointer[error]
}

func startWatched(t *testing.T, s store.Store) watched {
	w := watched{state: new(atomic.Pointer[error])}
	w.state.Store(new(error))
	w.service = start(t, s, twoAnHour(), func(cfg *core.Config) {
		cfg.Observer.StoreState = func(cause error) { w.state.Store(&cause) }
	})
	w.page = admin.New(w.Engine, func(*http.Request) (string, admin.Access) { return "on call", admin.Read })
	w.TakeAs("connects", "p")
	return w
}

func (w watched) cause() error { return *w.state.Load() }

func (w watched) shows(text string) bool {
	response := httptest.NewRecorder()
	w.page.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", http.NoBody))
	return strings.Contains(response.Body.String(), text)
}

func TestAnIdleServerNoticesTheStoreGoAndReturn(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	w := startWatched(t, servertest.ByDefault(server))
	server.Kill()
	redistest.Await(t, "the outage to be noticed", func() bool { return w.cause() != nil })
	server.Restart()
	redistest.Await(t, "its end to be noticed", func() bool { return w.cause() == nil })
	assert.True(t, w.shows("The store is up"))
	redistest.Await(t, "the probe to be deleted", func() bool { return len(server.Keys()) == 0 })
}

func TestAReadOnlyReplicaIsNotTakenForARecovery(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	w := startWatched(t, servertest.ByDefault(server))
	server.Do("replicaof 127.0.0.1 " + redistest.FreePort(t))
	w.Outcomes(5, "ann")
	time.Sleep(2500 * time.Millisecond) // for two probes
	assert.Equal(t, 1, w.Log.Count("\n"), w.Log)
	assert.True(t, w.shows("this process's backlog, which the store has yet to learn of: 1"))
}

func TestAFullStoreShows(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	w := startWatched(t, servertest.ByDefault(server))
	w.Outcomes(2, "used up")
	server.Do("config set maxmemory 1")
	w.TakeAs("ann", "p")
	require.Equal(t, core.Rejected, w.TakeAs("used up", "p").Outcome) // which a full store can still answer
	require.ErrorIs(t, w.cause(), store.ErrFull)
	assert.True(t, w.shows("The store is full"))

	server.Do("config set maxmemory 0")
	redistest.Await(t, "the room to be noticed", func() bool { return w.cause() == nil })
	assert.True(t, w.shows("The store is up"))
}

func TestASlowStoreShows(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr, 0)
	w := startWatched(t, redisstore.Store{URL: "redis://" + proxy.Addr})
	assert.True(t, w.shows("The store is up"))
	proxy.SetRoundTrip(180 * time.Millisecond)
	clients := 0
	redistest.Await(t, "the warning", func() bool {
		clients++
		w.TakeAs(fmt.Sprint(clients), "p")
		return w.Log.Count("level=WARN msg=\"ratelimit: the store is slow") == 1
	})
	assert.True(t, w.shows("The store is slow"))
}

func TestPeekSaysWhenItsNumbersAreLocal(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := start(t, servertest.ByDefault(server), twoAnHour())
	peeksLocally := func() bool {
		d, err := s.Peek(t.Context(), user("ann"), "p")
		require.NoError(t, err)
		return servertest.IsLocal(d)
	}
	assert.False(t, peeksLocally())
	server.Kill()
	assert.True(t, peeksLocally())
}
