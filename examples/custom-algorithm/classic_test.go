package main

import (
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/kvstore"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/core/store"
	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

func TestContract(t *testing.T) { limittest.TestAlgorithm(t, classic) }

func TestOnEveryStore(t *testing.T) {
	for name, s := range map[string]store.Store{
		"memory": memstore.Store{},
		"file":   kvstore.Store{Dir: t.TempDir()},
		"redis":  redisstore.Store{URL: "redis://" + e2e.Redis(t).Addr, Timeout: 20 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			limittest.TestAgreement(t, classic, s, 5000)

			cfg, err := config.Load("limits.yaml", config.WithAlgorithm(classic))
			require.NoError(t, err)
			clock := clockwork.NewFakeClock()
			cfg.Store, cfg.Clock, cfg.OnStoreFailure = s, clock, core.FailDeny
			engine, err := core.New(cfg)
			require.NoError(t, err)
			defer engine.Close()
			url := e2e.Serve(t, engine, routes)
			for n := 1; n <= 100; n++ {
				assert.Equal(t, n > 20, e2e.Get(t, url+"/classic").Status == 429, "request %d", n)
				assert.Equal(t, 200, e2e.Get(t, url+"/elastic").Status, "request %d", n)
				clock.Advance(time.Second)
			}
		})
	}
}

func TestWithoutLuaItFailsAtStartUpOnRedis(t *testing.T) {
	goOnly := *classic
	goOnly.Lua = ""
	const want = "classic-elastic has no Lua step"
	_, err := config.Parse("limits.yaml", append([]byte("store: {type: redis, url: 'redis://127.0.0.1:1'}\n"), limits...), config.WithAlgorithm(&goOnly))
	require.ErrorContains(t, err, want)

	cfg, err := config.Load("limits.yaml", config.WithAlgorithm(&goOnly))
	require.NoError(t, err)
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:1"})
	defer func() { require.NoError(t, client.Close()) }()
	type wrapped struct{ store.Store }
	for _, cfg.Store = range []store.Store{redisstore.Store{URL: "redis://127.0.0.1:1"}, &redisstore.Store{Client: client}, wrapped{redisstore.Store{Client: client}}} {
		_, err = core.New(cfg)
		require.ErrorContains(t, err, want)
	}
}
