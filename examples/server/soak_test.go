package main

import (
	"flag"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/examples/internal/e2e"
	"github.com/ratelimit/ratelimit/examples/internal/lag"
)

var soakFor = flag.Duration("soak", 0, "run TestSoak for this long")

// soakUsers are few enough for what an engine keeps of each, such as the admin page's
// rejections, to be there after the first rounds. Later rounds add only checkLimit's new users.
const soakUsers = 100

// The interval is so long that nothing refills during a round.
const soakFile = `# version %d
store: {type: redis, %s}
trustedProxies: 127.0.0.1
policies:
  perIp: 1000000/hour
  perUser: {rate: 50/366 days, key: identity, algorithm: %s, onStoreFailure: deny}
  login: {rate: 5/10s, countStatus: 401, onStoreFailure: deny}
default: [perIp, perUser]
routes: {POST /login: [perIp, login], GET /ping: 5/second}`

// soak is three servers on one store. Two run in the test's process, so that it
// can weigh their heap and count their goroutines; the third is there to be killed.
type soak struct {
	t     *testing.T
	store string
	// process is the third server's URL. It is sent nothing while it is being killed.
	process  string
	killing  sync.RWMutex
	file     string
	servers  [2]*soakServer
	requests atomic.Int64
}

type soakServer struct {
	url     string
	handler atomic.Pointer[http.Handler]
	stop    func()
}

func TestSoak(t *testing.T) {
	if *soakFor == 0 {
		t.Skip("make soak runs this")
	}
	logging.Disable()
	program := e2e.Build(t, ".")
	t.Run("20 ms away", func(t *testing.T) {
		redis := e2e.Redis(t)
		far, err := lag.Listen(redis.Addr, 20*time.Millisecond)
		require.NoError(t, err)
		defer func() { require.NoError(t, far.Close()) }()
		runSoak(t, program, fmt.Sprintf("url: 'redis://%s'", far.Addr()), redis, 2*time.Second)
	})
	t.Run("a Cluster", func(t *testing.T) {
		nodes := e2e.RedisCluster(t)
		// A primary that has restarted refuses calls for two seconds.
		runSoak(t, program, fmt.Sprintf("mode: cluster, url: 'redis://%s?addr=%s'", nodes[0].Addr, nodes[1].Addr), nodes[2], 4*time.Second)
	})
}

// runSoak troubles one Redis. After each trouble, limits have to hold again within recovery.
func runSoak(t *testing.T, program, store string, redis *e2e.Daemon, recovery time.Duration) {
	s := &soak{t: t, store: store, file: e2e.File(t, "limits.yaml", "")}
	s.writeFile("fixed-window")
	var kill func()
	s.process, kill = e2e.Launch(t, program, "-config", s.file, "-framework", "nethttp")
	for i := range s.servers {
		server := &soakServer{stop: func() {}}
		listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*server.handler.Load()).ServeHTTP(w, r) }))
		t.Cleanup(func() { listener.Close(); server.stop() })
		server.url, s.servers[i] = listener.URL, server
		s.restart(i)
	}
	troubles := []func(){
		func() { redis.Kill(); time.Sleep(time.Second); redis.Restart() },
		func() { redis.Freeze(1500 * time.Millisecond) },
		func() { s.restart(1) }, // the other runs throughout, so that a slow leak adds up
		func() {
			s.killing.Lock()
			defer s.killing.Unlock()
			kill()
			s.process, kill = e2e.Launch(t, program, "-config", s.file, "-framework", "nethttp")
		},
		func() { assert.NoError(t, os.WriteFile(s.file, []byte("default: ["), 0o600)); time.Sleep(time.Second) },
	}

	var heaps, goroutines []int
	for round, end := 0, time.Now().Add(*soakFor/2); time.Now().Before(end) && !t.Failed(); round++ {
		name, stop := algorithm.Builtin()[(round+round/5)%5].Name, s.load()
		troubles[round%len(troubles)]()
		s.writeFile(name)
		time.Sleep(recovery)
		s.checkLimit(round, name)
		stop()
		e2e.HangUp() // the test's own connections have goroutines too, and their number varies
		time.Sleep(100 * time.Millisecond)
		runtime.GC()
		runtime.GC()
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		heaps, goroutines = append(heaps, int(memory.HeapAlloc>>10)), append(goroutines, runtime.NumGoroutine())
	}

	quarter := len(heaps) / 4
	require.Positive(t, quarter, "the soak is too short")
	early, late := func(v []int) int { return slices.Max(v[quarter : 2*quarter]) }, func(v []int) int { return slices.Max(v[3*quarter:]) }
	t.Logf("%d rounds, %d requests; in the second and the last quarter: heap %d and %d KiB, goroutines %d and %d",
		len(heaps), s.requests.Load(), early(heaps), late(heaps), early(goroutines), late(goroutines))
	assert.LessOrEqual(t, late(heaps), early(heaps)*5/4)
	assert.LessOrEqual(t, late(goroutines), early(goroutines)+10)
}

func (s *soak) writeFile(algorithm string) {
	assert.NoError(s.t, os.WriteFile(s.file, fmt.Appendf(nil, soakFile, rand.Int(), s.store, algorithm), 0o600))
}

// restart closes a server's engine under its requests, and starts another.
func (s *soak) restart(i int) {
	cfg, err := config.Load(s.file)
	require.NoError(s.t, err)
	cfg.Logger = slog.New(slog.DiscardHandler)
	engine, err := core.New(cfg)
	require.NoError(s.t, err)
	unwatch, err := config.Watch(engine, s.file)
	require.NoError(s.t, err)
	handler, err := frameworks[[]string{"gin", "echo"}[i]](engine)
	require.NoError(s.t, err)
	server := s.servers[i]
	server.stop()
	server.handler.Store(&handler)
	server.stop = func() { unwatch(); assert.NoError(s.t, engine.Close()) }
}

func (s *soak) send(method, path, user string) int {
	n := s.requests.Add(1)
	url := s.servers[n%2].url
	if n%3 == 0 && s.killing.TryRLock() {
		defer s.killing.RUnlock()
		url = s.process
	}
	return e2e.Send(s.t, method, url+path, "", "Authorization: Bearer "+user, "X-Forwarded-For: "+addressOf(user)).Status
}

// addressOf is always the same for a user. The admin page keeps a rejection for each of a user's
// addresses, and each round's new users would take the whole soak to fill its lists.
func addressOf(user string) string {
	return fmt.Sprint("192.0.2.", crc32.ChecksumIEEE([]byte(user))%251)
}

// load keeps mixed requests coming. Each has to get an answer, and none a 500.
func (s *soak) load() (stop func()) {
	var over atomic.Bool
	var callers sync.WaitGroup
	for range 4 {
		for path, method := range map[string]string{"/ping": "GET", "/api/me": "GET", "/login": "POST"} {
			callers.Go(func() {
				for !over.Load() && !s.t.Failed() {
					assert.Contains(s.t, []int{200, 401, 429, 503}, s.send(method, path, fmt.Sprint("user", rand.IntN(soakUsers))))
				}
			})
		}
	}
	return func() { over.Store(true); callers.Wait() }
}

// checkLimit wants each of some new users to get exactly the limit, across a reload.
func (s *soak) checkLimit(round int, algorithm string) {
	s.writeFile(algorithm)
	e2e.Parallel(16, func(user int) e2e.Response {
		var admitted atomic.Int64
		e2e.Parallel(4, func(int) e2e.Response {
			for range 30 {
				if s.send("GET", "/api/me", fmt.Sprint(round, "-", user)) == http.StatusOK {
					admitted.Add(1)
				}
				time.Sleep(35 * time.Millisecond)
			}
			return e2e.Response{}
		})
		assert.EqualValues(s.t, 50, admitted.Load(), "round %d, %s", round, algorithm)
		return e2e.Response{}
	})
}
