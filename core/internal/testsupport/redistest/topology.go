package redistest

import (
	"fmt"
	"strings"
	"testing"
)

const slots = 16384

// Cluster is primaries that share the slots equally, in order.
type Cluster struct {
	Nodes  []*Server
	t      testing.TB
	config []string
}

// StartCluster runs a Cluster that fails over within a few seconds.
func StartCluster(t testing.TB) *Cluster { return StartClusterOf(t, 3) }

// StartClusterOf runs a Cluster of n primaries, with further lines of configuration.
func StartClusterOf(t testing.TB, n int, config ...string) *Cluster {
	c := &Cluster{t: t, config: config}
	for i := range n {
		command := []string{"cluster addslots"}
		for slot := i * slots / n; slot < (i+1)*slots/n; slot++ {
			command = append(command, fmt.Sprint(slot))
		}
		c.join(fmt.Sprint("cluster set-config-epoch ", i+1), strings.Join(command, " "))
	}
	for _, node := range c.Nodes {
		Await(t, "the Cluster to form", func() bool { return strings.Contains(node.Do("cluster info"), "cluster_state:ok") })
	}
	return c
}

func (c *Cluster) join(first ...string) *Server {
	node := Start(c.t, append([]string{"cluster-enabled yes", "cluster-node-timeout 1000", "repl-diskless-sync no", "cluster-replica-validity-factor 0"}, c.config...)...)
	for _, command := range first {
		node.Do(command)
	}
	for _, other := range c.Nodes {
		node.Do("cluster meet 127.0.0.1 " + other.Port)
	}
	c.Nodes = append(c.Nodes, node)
	return node
}

// AddReplica gives a primary a replica that all nodes know of.
func (c *Cluster) AddReplica(primary *Server) *Server {
	replica, id := c.join(), primary.Do("cluster myid")
	Await(c.t, "the nodes to meet", func() bool { return strings.Contains(replica.Do("cluster nodes"), id) })
	replica.Do("cluster replicate " + id)
	replica.awaitSync()
	for _, node := range c.Nodes {
		Await(c.t, "the replica to be known", func() bool { return strings.Contains(node.Do("cluster nodes"), "slave "+id) })
	}
	return replica
}

// URL lists the first three nodes.
func (c *Cluster) URL() string {
	return fmt.Sprintf("%s?addr=%s&addr=%s", c.Nodes[0].URL(), c.Nodes[1].Addr, c.Nodes[2].Addr)
}

func (s *Server) awaitSync() {
	Await(s.t, "the replica to catch up", func() bool { return strings.Contains(s.Do("info replication"), "master_link_status:up") })
}

// StartSentinel runs a primary, its replica, and a Sentinel that knows them as "main".
func StartSentinel(t testing.TB) (sentinel, primary, replica *Server) {
	primary = Start(t, "repl-diskless-sync no")
	replica = Start(t, "replicaof 127.0.0.1 "+primary.Port)
	replica.awaitSync()
	sentinel = launch(t, []string{
		"sentinel monitor main 127.0.0.1 " + primary.Port + " 1",
		"sentinel down-after-milliseconds main 1000",
		"sentinel failover-timeout main 3000",
	}, "--sentinel")
	Await(t, "the Sentinel to see the replica", func() bool { return strings.Contains(sentinel.Do("sentinel replicas main"), "master-link-status:ok") })
	return sentinel, primary, replica
}

// StartSentinelOf runs a Sentinel that knows a primary at this port as "main".
func StartSentinelOf(t testing.TB, port string, config ...string) *Server {
	return launch(t, append(config, "sentinel monitor main 127.0.0.1 "+port+" 1"), "--sentinel")
}
