package redisstore_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/redistest"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

func TestCluster(t *testing.T) {
	cluster := redistest.StartCluster(t)
	newStore := fresh(redisstore.Store{URL: cluster.URL(), Mode: redisstore.Cluster})
	t.Run("suite", func(t *testing.T) { limittest.TestStore(t, newStore) })

	t.Run("policies on different slots", func(t *testing.T) {
		shared, file := newStore(t), "policies: {p: {rate: 30/hour, key: identity}, all: {rate: 50/hour, key: global}}"
		engines := []service{start(t, shared, file), start(t, shared, file)}
		counts := parallel(200, func(i int) core.Decision { return engines[i%2].take("ann", "all", "p") })
		assert.Equal(t, map[core.Outcome]int{core.Allowed: 30, core.Rejected: 170}, counts)
		assert.EqualValues(t, 20, engines[0].left("", "all"), "a blocked client drains no shared quota")

		counts = parallel(200, func(i int) core.Decision { return engines[i%2].take(fmt.Sprint(i%10), "p", "all") })
		assert.Equal(t, map[core.Outcome]int{core.Allowed: 20, core.Rejected: 180}, counts)
		var used int64
		for i := range 10 {
			used += 30 - engines[0].left(fmt.Sprint(i), "p")
		}
		assert.EqualValues(t, 20, used, "a lost race is refunded")
	})

	t.Run("a penalty across slots", func(t *testing.T) {
		clock := clockwork.NewFakeClock()
		s := start(t, newStore(t), "policies: {p: {rate: 1/minute, key: identity, algorithm: elastic-window}, all: {rate: 5/hour, key: global}}",
			func(cfg *core.Config) { cfg.Clock = clock })
		s.take("ann", "p", "all")
		for range 3 {
			clock.Advance(50 * time.Second)
			assert.Equal(t, time.Minute, s.take("ann", "p", "all").RetryAfter)
		}
		assert.EqualValues(t, 4, s.left("", "all"))
	})

	t.Run("keys full of braces", func(t *testing.T) {
		s := start(t, newStore(t), twoAnHour())
		for _, id := range []string{"{}", "}{", "{a}", "{a}{b}", "}"} {
			assert.Equal(t, twoThenRejected, s.outcomes(3, id), id)
		}
	})

	t.Run("a slot migrates", func(t *testing.T) { testMigration(t, cluster, newStore) })

	t.Run("a failover", func(t *testing.T) {
		primary := cluster.Nodes[0]
		replica := cluster.AddReplica(primary)
		s := start(t, redisstore.Store{URL: cluster.URL(), Mode: redisstore.Cluster, Timeout: time.Second}, twoAnHour("onStoreFailure: deny"))
		testFailover(t, s, primary, replica)
	})
}

func testMigration(t *testing.T, cluster *redistest.Cluster, newStore limittest.NewStore) {
	for _, node := range cluster.Nodes {
		node.Do("flushall")
	}
	s := start(t, newStore(t), "policies: {a: {rate: 50/hour, key: identity}, b: {rate: 50/day, key: identity}}")
	s.take("ann", "a", "b")
	at := slices.IndexFunc(cluster.Nodes, func(node *redistest.Server) bool { return len(node.Keys()) == 2 })
	from, to := cluster.Nodes[at], cluster.Nodes[(at+1)%3]
	keys := from.Keys()
	setSlot := "cluster setslot " + from.Do("cluster keyslot "+keys[0])
	to.Do(setSlot + " importing " + from.Do("cluster myid"))
	from.Do(setSlot + " migrating " + to.Do("cluster myid"))
	move := func(key string) { from.Do(fmt.Sprintf("migrate 127.0.0.1 %s %s 0 5000", to.Port, key)) }
	move(keys[0])

	counts := make(chan map[core.Outcome]int)
	go func() { counts <- parallel(200, func(int) core.Decision { return s.take("ann", "a", "b") }) }()
	time.Sleep(100 * time.Millisecond)
	move(keys[1])
	time.Sleep(50 * time.Millisecond)
	for _, node := range []*redistest.Server{to, from} {
		node.Do(setSlot + " node " + to.Do("cluster myid"))
	}
	assert.Equal(t, map[core.Outcome]int{core.Allowed: 49, core.Rejected: 151}, <-counts)
}

// testFailover needs a service that denies during an outage.
func testFailover(t *testing.T, s service, primary, replica *redistest.Server) {
	everyone := func() map[core.Outcome]int {
		return parallel(30, func(i int) core.Decision { return s.take(fmt.Sprint(i), "p") })
	}
	require.Equal(t, map[core.Outcome]int{core.Allowed: 30}, everyone())
	require.Equal(t, map[core.Outcome]int{core.Allowed: 30}, everyone())
	redistest.Await(t, "replication", func() bool { return len(replica.Keys()) == len(primary.Keys()) })
	primary.Do("publish sync now")
	primary.Do("wait 1 5000")
	primary.Kill()
	redistest.Await(t, "the replica to take over", func() bool {
		counts := everyone()
		require.Zero(t, counts[core.Allowed], "the counters survive")
		return counts[core.Rejected] == 30
	})
	assert.Equal(t, twoThenRejected, s.outcomes(3, "after"))
}

func TestSentinelFailover(t *testing.T) {
	sentinel, primary, replica := redistest.StartSentinel(t)
	file := twoAnHour(fmt.Sprintf("store: {type: redis, mode: sentinel, url: '%s?master_name=main', timeout: 1s}\nonStoreFailure: deny", sentinel.URL()))
	s := start(t, nil, file)
	testFailover(t, s, primary, replica)
}

func TestTLS(t *testing.T) {
	web := httptest.NewTLSServer(nil) // for its certificate, which names 127.0.0.1
	web.Close()
	key, err := x509.MarshalPKCS8PrivateKey(web.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "redis.pem")
	require.NoError(t, os.WriteFile(file, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	port := redistest.FreePort(t)
	redistest.Start(t, "tls-port "+port, "tls-cert-file "+file, "tls-key-file "+file, "tls-auth-clients no", "requirepass hunter2")
	url := "rediss://:hunter2@127.0.0.1:" + port

	s := start(t, nil, twoAnHour("store: {type: redis, timeout: 20s, url: '"+url+"?skip_verify=true'}"))
	assert.Equal(t, twoThenRejected, s.outcomes(3, "ann"))

	s = start(t, nil, twoAnHour("store: {type: redis, timeout: 20s, url: '"+url+"'}"))
	assert.Equal(t, core.FailedOpen, s.take("bob", "p").Outcome)
	assert.Contains(t, s.log.String(), "certificate", "by default an unknown authority is refused")

	roots := x509.NewCertPool()
	roots.AddCert(web.Certificate())
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + port, Password: "hunter2", TLSConfig: &tls.Config{RootCAs: roots}})
	defer func() { require.NoError(t, client.Close()) }()
	assert.Equal(t, twoThenRejected, start(t, redisstore.Store{Client: client, Timeout: patient}, twoAnHour()).outcomes(3, "cy"))
}
