package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/examples/internal/lag"
)

// redisServer is Redis on loopback, started when a section first needs it.
type redisServer struct {
	// addr is where clients connect: the server, a Cluster's first node, or a delay in front.
	addr    string
	cluster bool
	stops   []func() error
}

// start runs one server, on a port whose Cluster bus is free too.
func (s *redisServer) start(args ...string) *redis.Client {
	port := 12000 + os.Getpid()%1000*8 + len(s.stops)
	dir := must(os.MkdirTemp("", "bench"))
	cmd := exec.Command("redis-server", append([]string{"--bind", "127.0.0.1", "--port", strconv.Itoa(port), "--save", "", "--dir", dir}, args...)...)
	check(cmd.Start())
	s.stops = append(s.stops, func() error {
		check(cmd.Process.Kill())
		_ = cmd.Wait() // it reports the kill
		return os.RemoveAll(dir)
	})
	time.Sleep(200 * time.Millisecond)
	client := redis.NewClient(&redis.Options{Addr: fmt.Sprint("127.0.0.1:", port)})
	if pid := client.InfoMap(ctx, "server").Item("Server", "process_id"); pid != strconv.Itoa(cmd.Process.Pid) {
		check(fmt.Errorf("port %d is not free; run the benchmark again", port))
	}
	return client
}

func (s *redisServer) client() *redis.Client {
	if s.addr == "" {
		s.addr = s.start().Options().Addr
	}
	return redis.NewClient(&redis.Options{Addr: s.addr})
}

func (s *redisServer) moveAway(roundTrip time.Duration) {
	listener := must(lag.Listen(s.start().Options().Addr, roundTrip))
	s.addr = listener.Addr().String()
	s.cluster = false
	s.stops = append(s.stops, listener.Close)
}

// startCluster returns its three primaries.
func (s *redisServer) startCluster() (nodes []*redis.Client) {
	for i := range 3 {
		nodes = append(nodes, s.start("--cluster-enabled", "yes"))
		host, port, _ := net.SplitHostPort(nodes[0].Options().Addr)
		check(nodes[i].ClusterAddSlotsRange(ctx, i*16384/3, (i+1)*16384/3-1).Err())
		check(nodes[i].ClusterMeet(ctx, host, port).Err())
	}
	for _, node := range nodes {
		for !strings.Contains(must(node.ClusterInfo(ctx).Result()), "cluster_state:ok") {
			time.Sleep(50 * time.Millisecond)
		}
	}
	s.addr, s.cluster = nodes[0].Options().Addr, true
	return nodes
}

func (s *redisServer) stop() {
	for _, stop := range s.stops {
		check(stop())
	}
}
