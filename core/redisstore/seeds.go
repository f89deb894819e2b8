package redisstore

import (
	"context"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

// To learn a Cluster's hash slots and its commands, go-redis asks one node after another in
// random order, and gives each its whole read timeout. One that hangs would keep a new
// server from all the others for seconds.

// newClusterClient returns a client that skips such a node.
func newClusterClient(options *redis.ClusterOptions, timeout time.Duration) *redis.ClusterClient {
	client := redis.NewClusterClient(options)
	client.OnNewNode(func(node *redis.Client) {
		node.AddHook(hungNodeHook{node: node, seeds: options.Addrs, headStart: timeout / 2})
	})
	return client
}

// hungNodeHook fails such a question if one of the seeds answers a
// ping before this node does.
type hungNodeHook struct {
	node  *redis.Client
	seeds []string
	// headStart keeps a node that is only far away from losing the race.
	headStart time.Duration
}

func (hungNodeHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (hungNodeHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h hungNodeHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		anyNodeCanAnswer := cmd.Name() == "cluster" || cmd.Name() == "command"
		if anyNodeCanAnswer && h.hangs(ctx) {
			return os.ErrDeadlineExceeded // go-redis goes on to the next node after a network's error
		}
		return next(ctx, cmd)
	}
}

func (h hungNodeHook) hangs(ctx context.Context) bool {
	pinged := make(chan struct{})
	go func() {
		defer close(pinged)
		h.node.Ping(ctx) // if it fails, so will the question
	}()
	select {
	case <-pinged:
		return false
	case <-time.After(h.headStart):
	}

	otherAnswered := make(chan struct{}, len(h.seeds))
	for _, addr := range h.seeds {
		if addr == h.node.Options().Addr {
			continue
		}
		other := h.clientFor(addr)
		defer other.Close() //nolint:errcheck // closing only ends the ping
		go func() {
			if other.Ping(ctx).Err() == nil {
				otherAnswered <- struct{}{}
			}
		}()
	}
	select {
	case <-pinged:
		return false
	case <-otherAnswered:
		return true
	}
}

// clientFor returns one that connects as the node's does, but to another address.
func (h hungNodeHook) clientFor(addr string) *redis.Client {
	like := h.node.Options()
	return redis.NewClient(&redis.Options{
		Addr:            addr,
		Username:        like.Username,
		Password:        like.Password,
		Dialer:          like.Dialer,
		Protocol:        like.Protocol,
		DialerRetries:   like.DialerRetries,
		DisableIdentity: true,
		MaxRetries:      -1,
	})
}
