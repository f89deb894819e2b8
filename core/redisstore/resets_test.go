package redisstore_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// skewed is a store whose clock is ahead of its engine's.
type skewed struct {
	store.Store
	ahead time.Duration
}

func (skewed) KeepsLeases() {}

func (s skewed) Open(env store.Env) (store.Counters, error) {
	engineNow := env.Now
	env.Now = func() int64 { return engineNow() + s.ahead.Microseconds() }
	env.ClockSet = true
	return s.Store.Open(env)
}

func TestAnothersResetWhenTheClocksDiffer(t *testing.T) {
	const file = "policies: {p: {rate: 1000/day, key: identity, settle: true, cost: 100}}"
	redis := redistest.Start(t)
	for _, ahead := range []time.Duration{900 * time.Millisecond, -900 * time.Millisecond} {
		// begin returns an estimate that is open. Its end is once the store knows that it no longer is.
		begin := func(t *testing.T) (server, operator service, d core.Decision, end func()) {
			shared := skewed{fresh(on(redis))(t), ahead}
			server, operator = start(t, shared, file), start(t, shared, file)
			asked := time.Now()
			d = server.take("ann", "p")
			roundTrip := time.Since(asked)
			return server, operator, d, func() {
				time.Sleep(roundTrip + time.Millisecond) // which is how well the store's clock is known
				d.Release(t.Context())
				server.left("ann", "p")
			}
		}

		t.Run("a charge that was open comes back/"+ahead.String(), func(t *testing.T) {
			_, operator, d, end := begin(t)
			require.NoError(t, operator.Reset(t.Context(), user("ann"), "p"))
			end()
			assert.EqualValues(t, 900, operator.left("ann", "p"), "the reset has left it standing")
			require.NoError(t, d.Cancel(t.Context()))
			assert.EqualValues(t, 1000, operator.left("ann", "p"))
		})

		t.Run("one that was cleared does not/"+ahead.String(), func(t *testing.T) {
			server, operator, d, end := begin(t)
			end()
			server.take("ann", "p") // which is open, and so keeps the window
			require.NoError(t, operator.Reset(t.Context(), user("ann"), "p"))
			require.NoError(t, d.Cancel(t.Context()))
			assert.EqualValues(t, 900, operator.left("ann", "p"))
		})

		t.Run("what is settled after the reset does/"+ahead.String(), func(t *testing.T) {
			_, operator, d, end := begin(t)
			end()
			require.NoError(t, operator.Reset(t.Context(), user("ann"), "p"))
			require.NoError(t, d.Settle(t.Context(), 150))
			assert.EqualValues(t, 950, operator.left("ann", "p"), "only what is above the estimate")
			require.NoError(t, d.Cancel(t.Context()))
			assert.EqualValues(t, 1000, operator.left("ann", "p"))
		})
	}
}

func TestAnothersResetIsSeenBesideAPrimaryThatIsDown(t *testing.T) {
	const file = `
policies:
  own: {rate: 10/day, key: identity, algorithm: token-bucket}
  all: {rate: 10/day, key: global, algorithm: token-bucket}`
	cluster := redistest.StartClusterOf(t, 3, "cluster-node-timeout 60000")
	shared := redisstore.Store{URL: cluster.URL(), Mode: redisstore.Cluster}
	server, operator := start(t, shared, file), start(t, shared, file)
	server.take("", "all")
	down := cluster.Nodes[slices.IndexFunc(cluster.Nodes, func(node *redistest.Server) bool { return len(node.Keys()) == 1 })]
	var elsewhere string
	for i := 0; elsewhere == ""; i++ {
		before := len(down.Keys())
		server.take(fmt.Sprint(i), "own")
		if len(down.Keys()) == before {
			elsewhere = fmt.Sprint(i)
		}
	}

	d := server.take(elsewhere, "own", "all")
	require.NoError(t, operator.Reset(t.Context(), user(elsewhere), "own"))
	operator.take(elsewhere, "own")
	down.Kill()
	require.NoError(t, d.Cancel(t.Context()))
	inStore, err := operator.Peek(t.Context(), user(elsewhere), "own")
	require.NoError(t, err)
	require.False(t, isLocal(inStore))
	assert.EqualValues(t, 9, slices.Collect(inStore.Quotas())[0].Remaining)
}

func TestAnothersResetTakesOnlyItsOwnPolicyOutOfACancel(t *testing.T) {
	const file = `
policies:
  a: {rate: 10/day, key: identity, algorithm: token-bucket}
  b: {rate: 10/day, key: identity, algorithm: token-bucket}`
	shared := fresh(on(redistest.Start(t)))(t)
	server, operator := start(t, shared, file), start(t, shared, file)
	d := server.take("ann", "a", "b")
	require.NoError(t, operator.Reset(t.Context(), user("ann"), "b"))
	operator.take("ann", "a", "b")

	require.NoError(t, d.Cancel(t.Context()))
	assert.EqualValues(t, 9, operator.left("ann", "a"), "the first charge has come back")
	assert.EqualValues(t, 9, operator.left("ann", "b"), "the reset had cleared it, and the later one stays")
}
