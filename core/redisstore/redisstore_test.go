package redisstore_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

func TestSuite(t *testing.T) {
	limittest.TestStore(t, fresh(on(redistest.Start(t))))
}

func TestLuaAgreesWithGo(t *testing.T) {
	newStore := fresh(on(redistest.Start(t)))
	for _, a := range algorithm.Builtin() {
		t.Run(a.Name, func(t *testing.T) { limittest.TestAgreement(t, a, newStore(t), 100_000) })
	}
}

// Counters outlive releases, so this test's literals must never change.
func TestStoredFormat(t *testing.T) {
	server := redistest.Start(t)
	clock := clockwork.NewFakeClockAt(time.UnixMicro(0x0006_0000_0000_0000))
	s := start(t, on(server), "policies: {p: 5/second, log: {rate: 5/second, algorithm: moving-window, key: identity}}",
		func(cfg *core.Config) { cfg.Clock = clock })
	_, err := s.Take(t.Context(), core.Subject{IP: netip.MustParseAddr("192.0.2.1"), Identity: core.Identity{ID: "ann"}, Cost: 2}, "p", "log")
	require.NoError(t, err)

	const fixed = "ratelimit:v1:{a9ce92a619b4b088fd6ceaa656767d4e}:907fb27e7b76051e"
	const moving = "ratelimit:v1:{ff8a2722f1d9daed72371b78a3cf9dbd}:394ba74569fdbe89"
	require.ElementsMatch(t, []string{fixed, moving}, server.Keys())
	assert.Equal(t, "01"+"00060000000f4240"+"0000000000000002"+"0000000000000000", fmt.Sprintf("%x", server.Do("get "+fixed)))
	assert.Equal(t, "01"+"0006000000000000"+"0000000000000002"+"0000000000000002", fmt.Sprintf("%x", server.Do("lindex "+moving+" 0")))
	for _, key := range server.Keys() {
		assert.Positive(t, server.Admin.PTTL(t.Context(), key).Val())
	}
}

func TestClocksHoursApart(t *testing.T) {
	newStore := fresh(on(redistest.Start(t)))
	for _, a := range algorithm.Builtin() {
		for _, skew := range []time.Duration{-3 * time.Hour, 3 * time.Hour} {
			shared, file := newStore(t), "policies: {p: {rate: 10/minute, algorithm: "+a.Name+"}}"
			var engines []service
			for _, offset := range []time.Duration{0, skew} {
				engines = append(engines, start(t, shared, file, func(cfg *core.Config) { cfg.Clock = clockwork.NewFakeClockAt(time.Now().Add(offset)) }))
			}
			admitted := 0
			for i := range 60 {
				if engines[i%2].TakeAs("", "p").Allowed() {
					admitted++
				}
			}
			assert.Contains(t, []int{10, 11}, admitted, a.Name)
		}
	}
}

func TestRedisClockByDefault(t *testing.T) {
	server := redistest.Start(t)
	start(t, on(server), twoAnHour(), stoppedClock).TakeAs("ann", "p")
	assert.NotContains(t, server.Do("info commandstats"), "cmdstat_time")
	s := start(t, on(server), twoAnHour())
	assert.Equal(t, twoThenRejected, s.Outcomes(3, "bob"))
	assert.InDelta(t, time.Hour, s.TakeAs("bob", "p").RetryAfter, float64(time.Minute))
	assert.Contains(t, server.Do("info commandstats"), "cmdstat_time")
}

func TestFixedWindowsWithRoomTakeTheShortcut(t *testing.T) {
	server, clock := redistest.Start(t), clockwork.NewFakeClock()
	s := start(t, on(server), "policies: {p: 3/second, q: 9/second}", func(cfg *core.Config) { cfg.Clock = clock })
	for range 2 {
		for _, want := range []bool{true, true, true, false} {
			assert.Equal(t, want, s.TakeAs("ann", "p", "q").Allowed())
		}
		clock.Advance(time.Second)
	}
	assert.Equal(t, 8, server.Calls("setrange"), "only the shortcut has that command")
}

func TestRedisClockHasMicroseconds(t *testing.T) {
	server := redistest.Start(t)
	s := start(t, on(server), "policies: {p: 1/hour}")
	earliest := server.Admin.Time(t.Context()).Val()
	s.TakeAs("ann", "p")
	began := time.UnixMicro(int64(binary.BigEndian.Uint64([]byte(server.Do("get " + server.Keys()[0]))[1:]))).Add(-time.Hour)
	assert.WithinRange(t, began, earliest, server.Admin.Time(t.Context()).Val())
}

func TestNothingConnectsBeforeTheFirstRequest(t *testing.T) {
	server := redistest.Start(t)
	connections := func() string {
		return server.Admin.InfoMap(t.Context(), "stats").Item("Stats", "total_connections_received")
	}
	before := connections()
	s := start(t, on(server), twoAnHour())
	for _, mode := range []redisstore.Mode{redisstore.Sentinel, redisstore.Cluster} {
		url := server.URL() + map[redisstore.Mode]string{redisstore.Sentinel: "?master_name=main"}[mode]
		start(t, redisstore.Store{URL: url, Mode: mode}, twoAnHour())
	}
	assert.Never(t, func() bool { return connections() != before }, 50*time.Millisecond, 10*time.Millisecond)
	s.TakeAs("ann", "p")
	assert.NotEqual(t, before, connections())
}

func TestOwnClientStaysOpen(t *testing.T) {
	server := redistest.Start(t)
	s := start(t, redisstore.Store{Client: server.Admin, Timeout: patient}, twoAnHour())
	assert.Equal(t, twoThenRejected, s.Outcomes(3, "ann"))
	require.NoError(t, s.Close())
	assert.Equal(t, "PONG", server.Do("ping"))
}

func TestSettingsThatCannotWork(t *testing.T) {
	for fields, want := range map[string]string{
		"":                               "the URL is missing",
		"url: 'redis://:hunter2/x@host'": "percent-encode",
		"url: 'http://:hunter2@host'":    "rediss:// for TLS",
		"url: 'redis://:hunter2@host', mode: sentinel":                                  "master_name=",
		"url: 'redis://:1?hunter2=1@host', mode: cluster":                               "addr=",
		"url: 'redis://host?master_name=m&password=hunter2&colour=red', mode: sentinel": `option "colour" is unknown`,
		"url: 'redis://host?master_name=m&password=a&hunter2', mode: sentinel":          "percent-encode",
		"url: 'redis://host?master_name=m&route_by_latency=true', mode: sentinel":       "remove route_by_latency",
		"url: 'redis://host', mode: ring":                                               "use single, sentinel or cluster",
		"url: 'redis://host', prefix: 'a{}'":                                            "no braces",
		"url: 'redis://host', timeout: 1 hour":                                          "use 1ms to 1m",
		"url: '${NO_SUCH_URL}', mode: Sentinel, prefix: a":                              "NO_SUCH_URL is not set",
	} {
		_, err := config.Parse("limits.yaml", []byte("default: 1/s\nstore: {type: redis, "+fields+"}"))
		require.ErrorContains(t, err, want)
		assert.Regexp(t, `^limits.yaml:2: store[^\n]*$`, err.Error())
		assert.NotContains(t, err.Error(), "hunter2")
	}
	ring := redis.NewRing(&redis.RingOptions{})
	defer func() { require.NoError(t, ring.Close()) }()
	_, err := core.New(core.Config{Default: core.Use("1/s"), Store: redisstore.Store{Client: ring}})
	require.ErrorContains(t, err, "a Ring moves keys")
}

func TestWaitingRequestsShareACall(t *testing.T) {
	server := redistest.Start(t)
	s := start(t, on(server), twoAnHour("onStoreFailure: deny"))
	s.TakeAs("first", "p")
	before := server.ScriptCalls()
	server.Pause()
	var started atomic.Int64
	counts := parallel(3000, func(i int) core.Decision {
		if started.Add(1) == 3000 {
			server.Resume()
		}
		return s.TakeAs(fmt.Sprint(i%1000), "p")
	})
	assert.Equal(t, map[core.Outcome]int{core.Allowed: 2000, core.Rejected: 1000}, counts)
	assert.Less(t, server.ScriptCalls()-before, 1000)
}

func TestRejectionsAreRemembered(t *testing.T) {
	server, clock := redistest.Start(t), clockwork.NewFakeClock()
	s := start(t, on(server), `policies:
  p: {rate: 2/1500ms, key: identity, plans: {pro: 3/1500ms}}
  elastic: {rate: 1/hour, algorithm: elastic-window}
  refunded: {rate: 1/hour, settle: true}`, func(cfg *core.Config) { cfg.Clock = clock })
	callsFor := func(do func()) int {
		before := server.ScriptCalls()
		do()
		return server.ScriptCalls() - before
	}
	require.Equal(t, twoThenRejected, s.Outcomes(3, "ann"))
	clock.Advance(999 * time.Millisecond)
	assert.Zero(t, callsFor(func() { assert.Equal(t, 501*time.Millisecond, s.TakeAs("ann", "p").RetryAfter) }))
	clock.Advance(time.Millisecond)
	assert.Equal(t, 1, callsFor(func() { s.Outcomes(5, "ann") }), "it is kept for one second")
	clock.Advance(500 * time.Millisecond)
	assert.Equal(t, twoThenRejected, s.Outcomes(3, "ann"), "and no longer than the wait")

	d, err := s.Take(t.Context(), core.Subject{Identity: core.Identity{ID: "ann", Plan: "pro"}}, "p")
	require.NoError(t, err)
	assert.True(t, d.Allowed(), "another limit is another request")
	require.NoError(t, s.Reset(t.Context(), user("ann"), "p"))
	assert.True(t, s.TakeAs("ann", "p").Allowed(), "a reset is seen at once")
	d, err = s.Take(t.Context(), core.Subject{Identity: core.Identity{ID: "ann"}, Cost: 2}, "p")
	require.NoError(t, err)
	assert.False(t, d.Allowed())
	assert.True(t, s.TakeAs("ann", "p").Allowed(), "another cost is another request")

	for _, policy := range []string{"elastic", "refunded"} {
		assert.Equal(t, 4, callsFor(func() { s.TakeAs("", policy); s.TakeAs("", policy); s.TakeAs("", policy); s.TakeAs("", policy) }), policy)
	}
}

func TestLogWorkDoesNotGrowWithTheLimit(t *testing.T) {
	server := redistest.Start(t)
	s := start(t, on(server), "policies: {p: {rate: 10000/hour, algorithm: moving-window}}")
	require.Equal(t, map[core.Outcome]int{core.Allowed: 5000}, parallel(5000, func(int) core.Decision { return s.TakeAs("", "p") }))
	server.Do("config resetstat")
	s.TakeAs("", "p")
	assert.Contains(t, server.Do("info commandstats"), "cmdstat_lindex:calls=2,")
}

func TestAHalfClosedClientIsCounted(t *testing.T) {
	s := start(t, on(redistest.Start(t)), "{onStoreFailure: deny, default: 2/hour}")
	limited := refadapter.Wrap(adapter.BeforeAuth(s.Engine), nil, nil, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		limited.ServeHTTP(w, r)
	}))
	defer web.Close()
	for _, want := range []string{"200", "200", "429"} {
		conn, err := net.DialTCP("tcp", nil, web.Listener.Addr().(*net.TCPAddr))
		require.NoError(t, err)
		fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
		require.NoError(t, conn.CloseWrite())
		reply, err := io.ReadAll(conn)
		require.NoError(t, err)
		require.NoError(t, conn.Close())
		assert.Equal(t, want, strings.Fields(string(reply))[1])
	}
}
