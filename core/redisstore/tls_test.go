package redisstore_test

import (
	"crypto/tls"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

// startTLS returns a server, and its address for TLS.
func startTLS(t *testing.T, certified string, config ...string) (*redistest.Server, string) {
	port := redistest.FreePort(t)
	return redistest.Start(t, append(redistest.TLS(t, port, certified), config...)...), "127.0.0.1:" + port
}

func TestTLS(t *testing.T) {
	_, addr := startTLS(t, "elsewhere.example", "requirepass hunter2")
	url := "rediss://:hunter2@" + addr
	assert.Equal(t, twoThenRejected, start(t, redisstore.Store{URL: url + "?skip_verify=true", Timeout: patient}, twoAnHour("onStoreFailure: deny")).Outcomes(3, "ann"))
	assert.ErrorContains(t, start(t, redisstore.Store{URL: url, Timeout: patient}, twoAnHour()).Ping(t.Context()), "give it one for its host")
}

func TestSentinelWithACertificateForEachHost(t *testing.T) {
	for certified, works := range map[string]bool{"127.0.0.1": true, "localhost": true, "elsewhere.example": false} {
		_, primary := startTLS(t, certified)
		port := redistest.FreePort(t)
		redistest.StartSentinelOf(t, primary[len("127.0.0.1:"):], append(redistest.TLS(t, port, "localhost"), "tls-replication yes")...)
		s := start(t, redisstore.Store{URL: "rediss://localhost:" + port + "?master_name=main", Mode: redisstore.Sentinel, Timeout: patient}, twoAnHour())
		assert.Equal(t, works, s.Ping(t.Context()) == nil, certified)
	}
}

func TestConnectionsThatTheServerClosedCostNothing(t *testing.T) {
	server, addr := startTLS(t, "127.0.0.1")
	client := redis.NewClient(&redis.Options{Addr: addr, TLSConfig: &tls.Config{ServerName: "127.0.0.1"}, MaxRetries: -1})
	defer func() { require.NoError(t, client.Close()) }()
	for _, s := range []redisstore.Store{{URL: "rediss://" + addr}, {Client: client}} {
		service := start(t, fresh(s)(t), twoAnHour("onStoreFailure: allow"))
		for round := range 3 {
			counts := parallel(200, func(i int) core.Decision { return service.TakeAs(fmt.Sprint(round, "-", i%20), "p") })
			assert.Equal(t, map[core.Outcome]int{core.Allowed: 40, core.Rejected: 160}, counts)
			if s.Client != nil {
				time.Sleep(250 * time.Millisecond) // only an idle one is pinged, and the time is the network's
			}
			server.Do("client kill type normal")
		}
		assert.Empty(t, service.Log.String())
	}
}
