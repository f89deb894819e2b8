//go:build slow

package redisstore_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/servertest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

func TestAMigratingSlotIsNothingToTheOthers(t *testing.T) {
	cluster := redistest.StartClusterOf(t, 3, "cluster-node-timeout 60000")
	for _, option := range []string{"ban: 1h", "algorithm: moving-window"} { // each names a key that is absent
		for _, node := range cluster.Nodes {
			node.Do("flushall")
		}
		s := start(t, redisstore.Store{URL: cluster.URL(), Mode: redisstore.Cluster}, "policies: {p: {rate: 1000/hour, key: identity, "+option+"}}")
		s.TakeAs(option, "p")
		at := slices.IndexFunc(cluster.Nodes, func(node *redistest.Server) bool { return len(node.Keys()) == 1 })
		from, to := cluster.Nodes[at], cluster.Nodes[(at+1)%3]
		setSlot := "cluster setslot " + from.Do("cluster keyslot "+from.Keys()[0])
		to.Do(setSlot + " importing " + from.Do("cluster myid"))
		from.Do(setSlot + " migrating " + to.Do("cluster myid"))

		var moving sync.WaitGroup
		var over atomic.Bool
		moving.Go(func() {
			defer over.Store(true)
			for range 4 {
				d := s.TakeAs(option, "p")
				assert.True(t, d.Allowed() && servertest.IsLocal(d))
			}
		})
		for i := 0; !over.Load(); i++ {
			require.False(t, servertest.IsLocal(s.TakeAs(fmt.Sprint(i%50), "p")), option)
			time.Sleep(time.Millisecond)
		}
		moving.Wait()
		assert.Zero(t, s.Log.Count("the store is down"))

		to.Do(setSlot + " stable")
		from.Do(setSlot + " stable")
		s.AwaitDelivery()
		assert.EqualValues(t, 995, s.Left(option, "p"))
	}
}

func TestAStageAcrossAFrozenPrimaryIsChargedOnce(t *testing.T) {
	cluster := redistest.StartClusterOf(t, 3, "cluster-node-timeout 60000")
	const file = "policies: {p: {rate: 1000/hour, key: identity}, all: {rate: 1000/hour, key: global}}"
	onCluster := redisstore.Store{URL: cluster.URL(), Mode: redisstore.Cluster}
	s := start(t, onCluster, file)
	everyone := func() {
		counts := parallel(30, func(i int) core.Decision { return s.TakeAs(fmt.Sprint(i%10), "p", "all") })
		assert.Equal(t, map[core.Outcome]int{core.Allowed: 30}, counts)
	}
	everyone()
	for _, node := range cluster.Nodes {
		servertest.Freeze(node, everyone)
		s.AwaitDelivery()
	}

	witness := start(t, onCluster, file)
	assert.EqualValues(t, 1000-4*30, witness.Left("", "all"))
	for i := range 10 {
		assert.EqualValues(t, 1000-4*3, witness.Left(fmt.Sprint(i), "p"))
	}
}

func TestANewServerBesideAHungPrimaryUsesTheOthers(t *testing.T) {
	cluster := redistest.StartClusterOf(t, 3, "cluster-node-timeout 60000")
	onCluster := redisstore.Store{URL: cluster.URL(), Mode: redisstore.Cluster}
	const file, clients = "policies: {p: {rate: 1000/hour, key: identity}}", 30
	first := start(t, onCluster, file)
	parallel(clients, func(i int) core.Decision { return first.TakeAs(fmt.Sprint(i), "p") })
	require.NoError(t, first.Close())

	for _, hung := range cluster.Nodes { // one of them has the overrides
		itsClients := len(hung.Keys())
		hung.Pause()
		var servers sync.WaitGroup
		for range 4 { // each asks the nodes in another order
			s := start(t, onCluster, file)
			servers.Go(func() {
				var local atomic.Int64
				parallel(clients, func(i int) core.Decision {
					d := s.TakeAs(fmt.Sprint(i), "p")
					if servertest.IsLocal(d) {
						local.Add(1)
					}
					return d
				})
				assert.EqualValues(t, itsClients, local.Load(), s.Log)
				assert.NoError(t, s.Close())
			})
		}
		servers.Wait()
		hung.Resume()
	}
}
