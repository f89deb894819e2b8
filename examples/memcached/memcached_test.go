package main

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/core/kvstore"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/store"
	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

func memcached(t *testing.T) *e2e.Daemon {
	return e2e.StartDaemon(t, "memcached", func(port string) []string { return []string{"-l", "127.0.0.1", "-p", port, "-U", "0", "-u", "nobody"} })
}

// prefixed gives a test keys of its own.
type prefixed struct {
	cache
	prefix string
}

func (p prefixed) Get(ctx context.Context, key string) ([]byte, error) {
	return p.cache.Get(ctx, p.prefix+key)
}

func (p prefixed) Set(ctx context.Context, key string, value []byte, expires time.Time) error {
	return p.cache.Set(ctx, p.prefix+key, value, expires)
}

func TestStoreSuite(t *testing.T) {
	client := memcache.New(memcached(t).Addr)
	client.Timeout = 3 * time.Second
	limittest.TestStore(t, func(t *testing.T) store.Store {
		return kvstore.Store{Dir: t.TempDir(), Cache: prefixed{cache{client}, rand.Text()}}
	})
}

func TestAQuotaOfNinetyDaysAcrossProcesses(t *testing.T) {
	daemon, program := memcached(t), e2e.Build(t, ".")
	args := []string{"-memcached", daemon.Addr, "-locks", t.TempDir()}
	urls := []string{e2e.Start(t, program, args...), e2e.Start(t, program, args...)}
	responses := e2e.Parallel(40, func(i int) e2e.Response { return e2e.Get(t, urls[i%2]) })
	assert.Len(t, responses[200], 3)
	assert.Len(t, responses[429], 37)

	daemon.Kill()
	assert.Equal(t, 429, e2e.Get(t, urls[0]).Status, "an outage earns no fresh quota")
	assert.Equal(t, 200, e2e.Get(t, e2e.Start(t, program, args...)).Status, "a process that knows nothing counts by itself")
}
