package redisstore

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core/internal/storing/batch"
	"github.com/ratelimit/ratelimit/core/internal/support/memo"
	"github.com/ratelimit/ratelimit/core/store"
)

// clusterClient is a Cluster's client, or a type that embeds one.
type clusterClient interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ReloadState(ctx context.Context)
}

// servers finds the server of a key: the only one, or a Cluster's primary. Each
// has a batcher of its own, so that one which hangs holds up no other.
type servers struct {
	client     redis.UniversalClient
	cluster    clusterClient // client again, if it is one
	ownsClient bool
	// pingsFirst says that the client may hold connections that are dead without
	// knowing it: it is the application's, and may use TLS.
	pingsFirst bool
	timeout    time.Duration
	script     *script
	// clock is nil if the script reads Redis's own.
	clock func() int64
	log   *slog.Logger
	// ctx ends with the store.
	ctx  context.Context
	stop context.CancelFunc

	// hasHashSlots says that a call may carry the keys of one hash tag only. A cluster
	// behind one endpoint shows that by refusing a call.
	hasHashSlots atomic.Bool
	// mapped says that cluster knows its primaries, and can name one without I/O.
	mapped atomic.Bool
	// first is the server of every key until then, and always without a Cluster.
	first       *server
	primaries   memo.Map[string, *server]
	warnEvicted sync.Once
	usedUp      usedUp

	mu  sync.Mutex
	all []*server
}

func newServers(client redis.UniversalClient, own bool, timeout time.Duration, env store.Env) *servers {
	all := &servers{
		client:     client,
		ownsClient: own,
		pingsFirst: !own && mayUseTLS(client),
		timeout:    timeout,
		script:     compose(env.Algorithms),
		log:        env.Logger,
	}
	if env.ClockSet {
		all.clock = env.Now
	}
	all.ctx, all.stop = context.WithCancel(context.Background())
	all.cluster, _ = client.(clusterClient)
	all.hasHashSlots.Store(all.cluster != nil)
	all.first = all.add(client)
	return all
}

func mayUseTLS(client redis.UniversalClient) bool {
	switch c := client.(type) {
	case *redis.Client:
		return c.Options().TLSConfig != nil
	case *redis.ClusterClient:
		return c.Options().TLSConfig != nil
	default:
		return true
	}
}

// mapCluster has a Cluster's client load the hash slots, unless it has.
func (all *servers) mapCluster() error {
	if all.cluster == nil || all.mapped.Load() {
		return nil
	}
	_, err := all.cluster.MasterForKey(all.ctx, "")
	if err == nil {
		all.mapped.Store(true)
	}
	return err
}

// lookForNewPrimaries has a Cluster's client load the hash slots again in the background,
// at most five times a second. Without retries, go-redis would do that after a minute.
func (all *servers) lookForNewPrimaries() {
	if all.cluster != nil {
		all.cluster.ReloadState(all.ctx)
	}
}

// of returns a key's server. It does no I/O.
func (all *servers) of(key string) *server {
	if !all.mapped.Load() {
		return all.first
	}
	primary, err := all.cluster.MasterForKey(all.ctx, key)
	if err != nil {
		return all.first
	}
	addr := primary.Options().Addr
	s, known := all.primaries.Get(addr)
	if !known {
		s = all.primaries.Put(addr, all.add(primary))
	}
	return s
}

func (all *servers) add(direct redis.UniversalClient) *server {
	all.mu.Lock()
	defer all.mu.Unlock()
	s := &server{servers: all, id: len(all.all), direct: direct}
	s.batcher = batch.Batcher[load]{Send: s.send, Timeout: all.timeout, MaxSize: store.MaxOps}
	all.all = append(all.all, s)
	if all.ctx.Err() != nil {
		s.batcher.Close()
	}
	return s
}

func (all *servers) close() error {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.stop()
	for _, s := range all.all {
		s.batcher.Close()
	}
	if all.ownsClient {
		return all.client.Close()
	}
	return nil
}
