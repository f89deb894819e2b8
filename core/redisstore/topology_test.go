//go:build slow

package redisstore_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

func TestCluster(t *testing.T) {
	cluster := redistest.StartCluster(t)
	newStore := fresh(redisstore.Store{URL: cluster.URL(), Mode: redisstore.Cluster})
	t.Run("suite", func(t *testing.T) { limittest.TestStore(t, newStore) })

	t.Run("policies on different slots", func(t *testing.T) {
		shared, file := newStore(t), "onStoreFailure: deny\npolicies: {p: {rate: 30/hour, key: identity}, all: {rate: 50/hour, key: global}}"
		engines := []service{start(t, shared, file), start(t, shared, file)}
		counts := parallel(200, func(i int) core.Decision { return engines[i%2].TakeAs("ann", "all", "p") })
		assert.Equal(t, map[core.Outcome]int{core.Allowed: 30, core.Rejected: 170}, counts)
		assert.EqualValues(t, 20, engines[0].Left("", "all"), "a blocked client drains no shared quota")

		counts = parallel(200, func(i int) core.Decision { return engines[i%2].TakeAs(fmt.Sprint(i%10), "p", "all") })
		assert.Equal(t, map[core.Outcome]int{core.Allowed: 20, core.Rejected: 180}, counts)
		var used int64
		for i := range 10 {
			used += 30 - engines[0].Left(fmt.Sprint(i), "p")
		}
		assert.EqualValues(t, 20, used, "a lost race is refunded")
	})

	t.Run("a penalty across slots", func(t *testing.T) {
		clock := clockwork.NewFakeClock()
		s := start(t, newStore(t), "onStoreFailure: deny\npolicies: {p: {rate: 1/minute, key: identity, algorithm: elastic-window}, all: {rate: 5/hour, key: global}}",
			func(cfg *core.Config) { cfg.Clock = clock })
		s.TakeAs("ann", "p", "all")
		for range 3 {
			clock.Advance(50 * time.Second)
			assert.Equal(t, time.Minute, s.TakeAs("ann", "p", "all").RetryAfter)
		}
		assert.EqualValues(t, 4, s.Left("", "all"))
	})

	t.Run("keys full of braces", func(t *testing.T) {
		s := start(t, newStore(t), twoAnHour("onStoreFailure: deny"))
		for _, id := range []string{"{}", "}{", "{a}", "{a}{b}", "}"} {
			assert.Equal(t, twoThenRejected, s.Outcomes(3, id), id)
		}
	})

	t.Run("a slot migrates", func(t *testing.T) { testMigration(t, cluster, newStore) })

	t.Run("a failover", func(t *testing.T) {
		primary := cluster.Nodes[0]
		replica := cluster.AddReplica(primary)
		s := start(t, redisstore.Store{URL: cluster.URL(), Mode: redisstore.Cluster, Timeout: time.Second}, twoAnHour("onStoreFailure: deny"))
		testFailover(t, s, primary, replica)
	})
}

func testMigration(t *testing.T, cluster *redistest.Cluster, newStore limittest.NewStore) {
	for _, node := range cluster.Nodes {
		node.Do("flushall")
	}
	s := start(t, newStore(t), "onStoreFailure: deny\npolicies: {a: {rate: 50/hour, key: identity}, b: {rate: 50/day, key: identity}}")
	s.TakeAs("ann", "a", "b")
	at := slices.IndexFunc(cluster.Nodes, func(node *redistest.Server) bool { return len(node.Keys()) == 2 })
	from, to := cluster.Nodes[at], cluster.Nodes[(at+1)%3]
	keys := from.Keys()
	setSlot := "cluster setslot " + from.Do("cluster keyslot "+keys[0])
	to.Do(setSlot + " importing " + from.Do("cluster myid"))
	from.Do(setSlot + " migrating " + to.Do("cluster myid"))
	move := func(key string) { from.Do(fmt.Sprintf("migrate 127.0.0.1 %s %s 0 5000", to.Port, key)) }
	move(keys[0])

	counts := make(chan map[core.Outcome]int)
	go func() { counts <- parallel(200, func(int) core.Decision { return s.TakeAs("ann", "a", "b") }) }()
	redistest.Await(t, "a call to be refused", func() bool { return strings.Contains(from.Do("info errorstats")+to.Do("info errorstats"), "TRYAGAIN") })
	move(keys[1])
	for _, node := range []*redistest.Server{to, from} {
		node.Do(setSlot + " node " + to.Do("cluster myid"))
	}
	assert.Equal(t, map[core.Outcome]int{core.Allowed: 49, core.Rejected: 151}, <-counts)
}

// testFailover needs a service that denies during an outage.
func testFailover(t *testing.T, s service, primary, replica *redistest.Server) {
	everyone := func() map[core.Outcome]int {
		return parallel(30, func(i int) core.Decision { return s.TakeAs(fmt.Sprint(i), "p") })
	}
	require.Equal(t, map[core.Outcome]int{core.Allowed: 30}, everyone())
	require.Equal(t, map[core.Outcome]int{core.Allowed: 30}, everyone())
	redistest.Await(t, "replication", func() bool { return len(replica.Keys()) == len(primary.Keys()) })
	primary.Do("publish sync now")
	primary.Do("wait 1 5000")
	primary.Kill()
	redistest.Await(t, "the replica to take over", func() bool {
		counts := everyone()
		require.Zero(t, counts[core.Allowed], "the counters survive")
		return counts[core.Rejected] == 30
	})
	assert.Equal(t, twoThenRejected, s.Outcomes(3, "after"))
}

const admitsUnlessDown = "onStoreFailure: deny\npolicies: {p: {rate: 1000000/hour, key: identity}}"

// admitsEveryone asks for enough clients to reach each primary.
func admitsEveryone(s service) bool {
	return parallel(30, func(i int) core.Decision { return s.TakeAs(fmt.Sprint(i), "p") })[core.Allowed] == 30
}

// On a connection for reading, a demoted primary does not redirect a script, but refuses its writes.
func TestAClusterThatReadsFromReplicasFollowsAFailover(t *testing.T) {
	cluster := redistest.StartCluster(t)
	primary := cluster.Nodes[0]
	replica := cluster.AddReplica(primary)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{primary.Addr}, ReadOnly: true})
	defer func() { require.NoError(t, client.Close()) }()
	url := cluster.URL() + "&read_only=true&route_randomly=true"
	byURL := start(t, redisstore.Store{URL: url, Mode: redisstore.Cluster, Timeout: time.Second}, admitsUnlessDown)
	byClient := start(t, redisstore.Store{Client: client, Timeout: time.Second}, admitsUnlessDown)
	require.True(t, admitsEveryone(byURL))
	require.True(t, admitsEveryone(byClient))

	replica.Do("cluster failover")
	redistest.Await(t, "the demotion", func() bool { return strings.Contains(primary.Do("info replication"), "master_link_status:up") })
	assert.True(t, admitsEveryone(byURL), "the store's own client is redirected, and fails no request")
	assert.Eventually(t, func() bool { return admitsEveryone(byClient) }, 8*time.Second, 100*time.Millisecond)
}

// A call to a primary that hangs ends only with its connection's timeout, which is long.
func TestAClusterLeavesAHungPrimaryForItsReplica(t *testing.T) {
	cluster := redistest.StartCluster(t)
	primary := cluster.Nodes[0]
	replica := cluster.AddReplica(primary)
	s := start(t, redisstore.Store{URL: cluster.URL() + "&read_timeout=5m", Mode: redisstore.Cluster}, admitsUnlessDown)
	redistest.Await(t, "the first answers", func() bool { return admitsEveryone(s) })

	primary.Pause()
	replica.Do("cluster failover takeover")
	redistest.Await(t, "the store to follow", func() bool { return admitsEveryone(s) })
}

func TestSentinelFailover(t *testing.T) {
	sentinel, primary, replica := redistest.StartSentinel(t)
	file := twoAnHour(fmt.Sprintf("store: {type: redis, mode: sentinel, url: '%s?master_name=main', timeout: 1s}\nonStoreFailure: deny", sentinel.URL()))
	s := start(t, nil, file)
	testFailover(t, s, primary, replica)
}

// A Cluster of one node stands for a service that has slots but one endpoint.
func TestAClusterBehindOneEndpoint(t *testing.T) {
	node := redistest.StartClusterOf(t, 1).Nodes[0]
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{node.Addr}})
	defer func() { require.NoError(t, client.Close()) }()
	type embedding struct{ *redis.ClusterClient }
	type hiding struct{ redis.UniversalClient }

	t.Run("suite", func(t *testing.T) { limittest.TestStore(t, fresh(on(node))) })
	for _, s := range []redisstore.Store{on(node), {Client: embedding{client}}, {Client: hiding{client}}} {
		s := start(t, fresh(s)(t), twoAnHour("onStoreFailure: allow"))
		counts := parallel(2000, func(i int) core.Decision { return s.TakeAs(fmt.Sprint(i%20), "p") })
		assert.Equal(t, map[core.Outcome]int{core.Allowed: 40, core.Rejected: 1960}, counts)
		assert.Empty(t, s.Log.String())
	}
}

func TestOnePausedPrimaryIsNothingToTheOthers(t *testing.T) {
	cluster := redistest.StartClusterOf(t, 3, "cluster-node-timeout 60000")
	onCluster := redisstore.Store{URL: cluster.URL(), Mode: redisstore.Cluster, Timeout: 500 * time.Millisecond}
	s := start(t, onCluster, "{onStoreFailure: deny, policies: {p: {rate: 2/hour, key: identity, settle: true}, all: {rate: 50/hour, key: global, onStoreFailure: local}}}")
	s.TakeAs("", "all")
	paused := cluster.Nodes[slices.IndexFunc(cluster.Nodes, func(node *redistest.Server) bool { return len(node.Keys()) == 1 })]
	var hit, spared []string
	for i := 0; len(hit) < 5 || len(spared) < 5; i++ {
		id, before := fmt.Sprint(i), len(paused.Keys())
		for range 2 {
			require.NoError(t, s.TakeAs(id, "p").Settle(t.Context(), 1))
		}
		if len(paused.Keys()) > before {
			hit = append(hit, id)
		} else {
			spared = append(spared, id)
		}
	}
	paused.Pause()
	defer paused.Resume()
	for range 4 {
		parallel(40, func(i int) core.Decision {
			id, want := hit[i/2%len(hit)], core.Unavailable
			if i%2 == 0 {
				id, want = spared[i/2%len(spared)], core.Rejected
			}
			d := s.TakeAs(id, "p")
			assert.Equal(t, want, d.Outcome, id)
			return d
		})
	}

	// A stage with one policy on each side is still all or nothing.
	require.NoError(t, s.Reset(t.Context(), user(spared[0]), "p"))
	for _, want := range twoThenRejected {
		assert.Equal(t, want, s.TakeAs(spared[0], "all", "p").Outcome)
	}
	assert.EqualValues(t, 47, s.Left("", "all"), "it went on from the last answer")
}

func TestAClusterInModeSingleNamesTheFix(t *testing.T) {
	s := start(t, on(redistest.StartCluster(t).Nodes[0]), twoAnHour())
	redistest.Await(t, "a key on another node", func() bool {
		err := s.Ping(t.Context())
		return err != nil && assert.ErrorContains(t, err, "set mode: cluster")
	})
}
