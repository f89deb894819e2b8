package redisstore_test

import (
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

func TestAMissingPermissionIsAnErrorWithItsFix(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "user app on >hunter2 ~* +@read +@write +@scripting +@connection")
	asApp := redisstore.Store{URL: "redis://app:hunter2@" + server.Addr + "/3", Timeout: patient}
	s := start(t, asApp, twoAnHour())
	assert.Equal(t, map[core.Outcome]int{core.Allowed: 2, core.Rejected: 998}, parallel(1000, func(int) core.Decision { return s.TakeAs("ann", "p") }))
	assert.Equal(t, 1, s.Log.Count(`ERROR msg="ratelimit: the store will not work`), s.Log.String()) // Redis 6.2 refuses the overrides too

	err := s.Ping(t.Context())
	require.ErrorContains(t, err, "lacks a permission")
	fix := regexp.MustCompile(`(\+\w+ ?)+`).FindString(err.Error())
	server.Do("acl setuser app -@all " + fix)
	require.NoError(t, s.Ping(t.Context()))
	assert.NotContains(t, server.Admin.Info(t.Context(), "keyspace").Val(), "keys=")
	require.NoError(t, start(t, asApp, twoAnHour()).Ping(t.Context()), "a new connection selects its database")
	t.Run("suite", func(t *testing.T) { limittest.TestStore(t, fresh(asApp)) })
	t.Run("a long log", func(t *testing.T) { testLongLog(t, fresh(asApp)(t)) })

	if manual, err := os.ReadFile("../../docs/en/redis.md"); err == nil { // a module's copy has no manual
		assert.Contains(t, string(manual), fix)
	}
}

func TestEvictionIsWarnedOfOnce(t *testing.T) {
	s := start(t, on(redistest.Start(t, "maxmemory-policy allkeys-lru")), twoAnHour())
	parallel(50, func(i int) core.Decision { return s.TakeAs(fmt.Sprint(i), "p") })
	redistest.Await(t, "the warning", func() bool { return s.Log.Count("set maxmemory-policy noeviction") > 0 })
	assert.Equal(t, 1, s.Log.Count("\n"))
}

func TestTakeFailsAfterClose(t *testing.T) {
	s := start(t, on(redistest.Start(t)), twoAnHour("onStoreFailure: allow"))
	s.TakeAs("ann", "p")
	require.NoError(t, s.Close())
	d, err := s.Take(t.Context(), user("ann"), "p")
	require.ErrorContains(t, err, "the engine is closed")
	assert.False(t, d.Allowed())
	require.ErrorContains(t, s.Ping(t.Context()), "the engine is closed")
}
