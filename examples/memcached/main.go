// Memcached keeps a quota in Memcached, through the key-value store.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/kvstore"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

var (
	server = flag.String("memcached", "127.0.0.1:11211", "Memcached's address")
	locks  = flag.String("locks", "ratelimit-locks", "a directory for the lock files, the same for every process")
)

// cache is Memcached as a kvstore.Cache. The client has a timeout of its own.
type cache struct{ client *memcache.Client }

func (c cache) Get(_ context.Context, key string) ([]byte, error) {
	item, err := c.client.Get(key)
	if errors.Is(err, memcache.ErrCacheMiss) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return item.Value, nil
}

// Set always sends a timestamp. Memcached reads a number of seconds above 30 days
// as one anyway, and would drop a longer quota at once.
func (c cache) Set(_ context.Context, key string, value []byte, expires time.Time) error {
	return c.client.Set(&memcache.Item{Key: key, Value: value, Expiration: int32(min(expires.Unix(), math.MaxInt32))})
}

func main() { demo.Main(run) }

func run() error {
	cfg := core.Config{
		Store:   kvstore.Store{Dir: *locks, Cache: cache{memcache.New(*server)}},
		Default: core.Use("3/90 days"),
	}
	return demo.Run(cfg, routes, "for i in 1 2 3 4; do curl -si %[1]s | grep -iE '^(HTTP|RateLimit:)'; done")
}

func routes(engine *core.Engine) (http.Handler, error) {
	return ratelimit.HTTP(engine)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "a free sample") })), nil
}
