package counting_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/servertest"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/core/store"
)

func TestMain(m *testing.M) { servertest.Main(m) }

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
		begin := func(t *testing.T) (server, operator servertest.Server, d core.Decision, end func()) {
			shared := skewed{redisstore.Store{URL: redis.URL(), Prefix: rand.Text(), Timeout: servertest.Patient}, ahead}
			server, operator = servertest.Start(t, shared, file), servertest.Start(t, shared, file)
			asked := time.Now()
			d = server.TakeAs("ann", "p")
			roundTrip := time.Since(asked)
			return server, operator, d, func() {
				time.Sleep(roundTrip + time.Millisecond) // which is how well the store's clock is known
				d.Release(t.Context())
				server.Left("ann", "p")
			}
		}

		t.Run("a charge that was open comes back/"+ahead.String(), func(t *testing.T) {
			_, operator, d, end := begin(t)
			require.NoError(t, operator.Reset(t.Context(), servertest.User("ann"), "p"))
			end()
			assert.EqualValues(t, 900, operator.Left("ann", "p"), "the reset has left it standing")
			require.NoError(t, d.Cancel(t.Context()))
			assert.EqualValues(t, 1000, operator.Left("ann", "p"))
		})

		t.Run("one that was cleared does not/"+ahead.String(), func(t *testing.T) {
			server, operator, d, end := begin(t)
			end()
			server.TakeAs("ann", "p") // which is open, and so keeps the window
			require.NoError(t, operator.Reset(t.Context(), servertest.User("ann"), "p"))
			require.NoError(t, d.Cancel(t.Context()))
			assert.EqualValues(t, 900, operator.Left("ann", "p"))
		})

		t.Run("what is settled after the reset does/"+ahead.String(), func(t *testing.T) {
			_, operator, d, end := begin(t)
			end()
			require.NoError(t, operator.Reset(t.Context(), servertest.User("ann"), "p"))
			require.NoError(t, d.Settle(t.Context(), 150))
			assert.EqualValues(t, 950, operator.Left("ann", "p"), "only what is above the estimate")
			require.NoError(t, d.Cancel(t.Context()))
			assert.EqualValues(t, 1000, operator.Left("ann", "p"))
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
	server, operator := servertest.Start(t, shared, file), servertest.Start(t, shared, file)
	server.TakeAs("", "all")
	down := cluster.Nodes[slices.IndexFunc(cluster.Nodes, func(node *redistest.Server) bool { return len(node.Keys()) == 1 })]
	var elsewhere string
	for i := 0; elsewhere == ""; i++ {
		before := len(down.Keys())
		server.TakeAs(fmt.Sprint(i), "own")
		if len(down.Keys()) == before {
			elsewhere = fmt.Sprint(i)
		}
	}

	d := server.TakeAs(elsewhere, "own", "all")
	require.NoError(t, operator.Reset(t.Context(), servertest.User(elsewhere), "own"))
	operator.TakeAs(elsewhere, "own")
	down.Kill()
	require.NoError(t, d.Cancel(t.Context()))
	inStore, err := operator.Peek(t.Context(), servertest.User(elsewhere), "own")
	require.NoError(t, err)
	require.False(t, servertest.IsLocal(inStore))
	assert.EqualValues(t, 9, slices.Collect(inStore.Quotas())[0].Remaining)
}

func TestAnothersResetTakesOnlyItsOwnPolicyOutOfACancel(t *testing.T) {
	const file = `
policies:
  a: {rate: 10/day, key: identity, algorithm: token-bucket}
  b: {rate: 10/day, key: identity, algorithm: token-bucket}`
	shared := servertest.On(redistest.Start(t))
	server, operator := servertest.Start(t, shared, file), servertest.Start(t, shared, file)
	d := server.TakeAs("ann", "a", "b")
	require.NoError(t, operator.Reset(t.Context(), servertest.User("ann"), "b"))
	operator.TakeAs("ann", "a", "b")

	require.NoError(t, d.Cancel(t.Context()))
	assert.EqualValues(t, 9, operator.Left("ann", "a"), "the first charge has come back")
	assert.EqualValues(t, 9, operator.Left("ann", "b"), "the reset had cleared it, and the later one stays")
}

func TestARefundFromBeforeAnotherServersReset(t *testing.T) {
	t.Parallel()
	far := redisstore.Store{URL: "redis://" + redistest.StartProxy(t, redistest.Start(t).Addr, 2*time.Millisecond).Addr, Timeout: servertest.Patient}
	for _, a := range algorithm.Builtin() {
		file := fmt.Sprintf("{onStoreFailure: deny, policies: {p: {rate: 1000/year, key: identity, settle: true, algorithm: %s, align: %t}}}", a.Name, a.HasAlign)
		s, operator := servertest.Start(t, far, file), servertest.Start(t, far, file)
		take := func(at servertest.Server, cost int64) core.Decision {
			d, err := at.Take(t.Context(), core.Subject{Identity: core.Identity{ID: "ann"}, Cost: cost}, "p")
			require.NoError(t, err)
			require.True(t, d.Allowed(), a.Name)
			return d
		}
		require.NoError(t, take(operator, 350).Settle(t.Context(), 350))
		first := take(s, 600)
		require.NoError(t, operator.Reset(t.Context(), servertest.User("ann"), "p"))
		take(s, 300)
		require.NoError(t, first.Settle(t.Context(), 20))
		assert.EqualValues(t, 1000-320, s.Left("ann", "p"), a.Name)
	}
}

func TestALoginFromBeforeAResetEarnsNoGuess(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for at, name := range []string{"here", "elsewhere"} {
		file := fmt.Sprintf("{onStoreFailure: deny, policies: {%s: {rate: 3/day, align: true, countStatus: 401, wait: 1ms}}, default: %[1]s}", name)
		servers := []servertest.Server{servertest.Start(t, servertest.On(server), file), servertest.Start(t, servertest.On(server), file)}
		guess := func() int { return servers[0].Login(http.StatusUnauthorized, func() {}).Code }
		end := servers[0].BeginLogins(1)
		require.NoError(t, servers[at].Reset(t.Context(), servertest.AtTheOffice(), name))
		guess()
		end()
		assert.Equal(t, []int{401, 401, 429}, []int{guess(), guess(), guess()}, name)
	}
}

func TestAResetIsRememberedAmongManyOthers(t *testing.T) {
	t.Parallel()
	const file = "{onStoreFailure: deny, policies: {p: {rate: 100/day, key: identity, align: true}}}"
	for name, s := range map[string]store.Store{"memory": nil, "Redis": servertest.On(redistest.Start(t))} {
		server := servertest.Start(t, s, file)
		all := core.Subject{Identity: core.Identity{ID: "ann"}, Cost: 100}
		first, err := server.Take(t.Context(), all, "p")
		require.NoError(t, err)
		require.NoError(t, server.Reset(t.Context(), all, "p"))
		later, err := server.Take(t.Context(), all, "p")
		require.NoError(t, err)
		require.True(t, later.Allowed())
		for i := range 8000 {
			require.NoError(t, server.Reset(t.Context(), servertest.User(fmt.Sprint(i)), "p"))
		}

		require.NoError(t, first.Cancel(t.Context()))
		assert.Zero(t, server.Left("ann", "p"), name)
	}
}

func TestARefundLeavesNoKey(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := servertest.Start(t, servertest.On(redis), "policies: {p: {rate: 100/month, key: identity, align: true}, plain: {rate: 100/month, key: identity}}")
	require.NoError(t, s.TakeAs("ann", "p", "plain").Cancel(t.Context()))
	assert.Empty(t, redis.Keys())

	s.TakeAs("ann", "plain")
	require.NoError(t, s.Reset(t.Context(), servertest.User("ann"), "plain"))
	assert.Empty(t, redis.Keys(), "nor does the reset of a window that starts with a request")
}
