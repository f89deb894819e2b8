package redistest

import (
	"fmt"
	"strings"
	"testing"
)

const slots = 16384

// Cluster is three primaries that share the slots equally, in order.
type Cluster struct {
	Nodes []*Server
	t     testing.TB
}

// StartCluster runs a Cluster that fails over within a few seconds.
func StartCluster(t testing.TB) *Cluster {
	c := &Cluster{t: t}
	for i := range 3 {
		command := []string{"cluster addslots"}
		for slot := i * slots / 3; slot < (i+1)*slots/3; slot++ {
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
	node := Start(c.t, "cluster-enabled yes", "cluster-node-timeout 1000", "repl-diskless-sync no", "cluster-replica-validity-factor 0")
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
