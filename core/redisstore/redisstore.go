// Package redisstore keeps counters in Redis 6.2 or later, or Valkey, so that
// many servers enforce one exact limit.
//
// One script call decides a whole stage, and requests that arrive while calls
// are in flight share the next. No script is sent again after an unknown outcome.
//
// A request goes through remote.Rejections, which may know the answer already, trips.go,
// which puts it into a batch, and server.go, which sends that. Redis runs script.lua.
package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/storing/remote"
	"github.com/ratelimit/ratelimit/core/store"
)

// Store is the Redis store. Set URL or Client.
type Store struct {
	// URL is redis://, rediss:// for TLS or unix://, with go-redis's options.
	URL string
	// Mode says what URL points at. Default: Single.
	Mode Mode
	// Client is the application's own, which stays open when the engine closes.
	// Its timeouts and retries do not matter. A Ring is refused.
	Client redis.UniversalClient
	// Prefix starts every key. Default: "ratelimit".
	Prefix string
	// Timeout is how long Redis may take to answer, from 1 ms to 1 minute. A request
	// waits for at most four times as long, queue and connecting included. Default: 250 ms.
	Timeout time.Duration
}

// String leaves out the URL, which may hold a password.
func (s Store) String() string { return "Redis" }

func (s Store) timeout() time.Duration { return cmp.Or(s.Timeout, 250*time.Millisecond) }

// Validate reports a setting that cannot work. It connects to nothing.
func (s Store) Validate() (err error) {
	_, ring := s.Client.(*redis.Ring)
	switch {
	case ring:
		return errors.New("a Ring moves keys between shards, which resets and splits counters; use one server, Sentinel or Cluster")
	case s.URL == "" && s.Client == nil:
		return errors.New("the URL is missing; add one, as in url: redis://localhost:6379")
	case s.URL != "" && s.Client != nil:
		return errors.New("both URL and Client are set; keep one")
	case len(s.Prefix) > 128 || strings.ContainsAny(s.Prefix, "{}"):
		return errors.New("the prefix cannot start a key; use at most 128 characters, and no braces")
	case s.Client == nil:
		_, err = s.connector()
	}
	return cmp.Or(remote.CheckTimeout(s.timeout()), err)
}

// Check refuses an algorithm without Lua, and on a Cluster one without Adjust.
func (s Store) Check(a *algorithm.Algorithm) error {
	_, cluster := s.Client.(clusterClient)
	switch {
	case a.Lua == "":
		return fmt.Errorf("%s has no Lua step, so it cannot run on Redis; add one, or use another store or algorithm", a.Name)
	case a.Adjust == nil && (cluster || s.mode() == Cluster):
		return fmt.Errorf("%s has no Adjust step, which Redis Cluster needs to undo a charge; add one, or use another algorithm", a.Name)
	}
	return nil
}

// KeepsLeases implements store.Leaser.
func (Store) KeepsLeases() {}

// Open connects to nothing: the first request does.
func (s Store) Open(env store.Env) (store.Counters, error) {
	if err := s.Validate(); err != nil {
		return nil, err
	}
	client := s.Client
	if client == nil {
		connect, _ := s.connector() // Validate has tried it
		client = connect()
	}
	return &counters{
		prefix:     cmp.Or(s.Prefix, "ratelimit"),
		servers:    newServers(client, s.Client == nil, s.timeout(), env),
		rejections: remote.NewRejections(env.Now),
	}, nil
}

type counters struct {
	prefix     string
	servers    *servers
	rejections *remote.Rejections
	hanging    atomic.Int64
}

func (c *counters) Apply(_ context.Context, verb store.Verb, ops []store.Op) error {
	c.rejections.Apply(verb, ops, func() (refunded bool) {
		var space [4]string
		keys := space[:0]
		for i := range ops {
			keys = append(keys, keyOf(c.prefix, &ops[i]))
		}
		t := trips{servers: c.servers}
		return t.apply(verb, keys, ops)
	})
	return nil // each op that failed has its Err
}

// Timeout implements store.Timed.
func (c *counters) Timeout() time.Duration { return c.servers.timeout }

// ShardOf tells a Cluster's primaries apart.
func (c *counters) ShardOf(op *store.Op) int {
	if c.servers.cluster == nil { // in an outage each request asks, and need not hash its key for that
		return c.servers.first.id
	}
	return c.servers.of(keyOf(c.prefix, op)).id
}

func (c *counters) Close() error { return c.servers.close() }
