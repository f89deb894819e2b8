package released

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/store"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

// loginServer has a route for POST, and one on the same path for all other methods.
type loginServer struct {
	http.Handler
	storeCalls atomic.Int64
}

func startLoginServer(t *testing.T, s store.Store, clock clockwork.Clock) *loginServer {
	server := &loginServer{}
	engine, err := core.New(core.Config{
		Default:        core.List{{Rate: "3/hour", Key: []string{"ip", "endpoint"}}},
		Store:          s,
		Clock:          clock,
		OnStoreFailure: core.FailDeny,
		Observer:       core.Observer{StoreCall: func(time.Duration) { server.storeCalls.Add(1) }},
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, engine.Close()) })

	mux := http.NewServeMux()
	mux.HandleFunc("POST /login", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/login", func(http.ResponseWriter, *http.Request) {})
	server.Handler = ratelimit.HTTP(engine)(mux)
	return server
}

func (s *loginServer) send(client int, methods ...string) (codes []int) {
	for _, method := range methods {
		w := httptest.NewRecorder()
		r := httptest.NewRequestWithContext(context.Background(), method, "/login", http.NoBody)
		r.RemoteAddr = fmt.Sprintf("192.0.2.%d:1", client)
		s.ServeHTTP(w, r)
		codes = append(codes, w.Code)
	}
	return codes
}

func TestALiveCounterOfOneMethodIsNoOldOne(t *testing.T) {
	for name, s := range emptyStores(t).both() {
		clock := clockwork.NewFakeClockAt(written)
		first := startLoginServer(t, s, clock)
		assert.Equal(t, []int{200, 200, 200}, first.send(1, "POST", "POST", "POST"), name)
		assert.Equal(t, []int{200, 429}, first.send(1, "GET", "POST"), name)

		assert.Equal(t, []int{200, 200, 200}, first.send(2, "POST", "POST", "POST"), name)
		second := startLoginServer(t, s, clock)
		assert.Equal(t, []int{200, 429}, second.send(2, "GET", "POST"), "%s: a server that has never seen a POST", name)
	}
}

func TestARestartDoesNotLookForOldCountersAgain(t *testing.T) {
	for name, s := range emptyStores(t).both() {
		clock := clockwork.NewFakeClockAt(written)
		startLoginServer(t, s, clock).send(1, "GET")
		clock.Advance(4 * time.Hour)

		restarted := startLoginServer(t, s, clock)
		restarted.send(1, "GET") // which reads the mark
		restarted.storeCalls.Store(0)
		for client := 2; client < 12; client++ {
			require.Equal(t, []int{200}, restarted.send(client, "GET"))
		}
		assert.EqualValues(t, 10, restarted.storeCalls.Load(), name)
	}
}

// The key is worked out as the manual's stored format says.
func TestAMarkHasItsDocumentedKey(t *testing.T) {
	hash := func(text string) uint64 {
		sum := sha256.Sum256([]byte(text))
		return binary.BigEndian.Uint64(sum[:])
	}
	client := sha256.Sum256([]byte("g"))
	counter := hash(`"default" "fixed-window" 3600000000 0 ["ip" "endpoint"]`) ^ hash("POST /login") ^ hash("endpoint")

	stores := emptyStores(t)
	startLoginServer(t, stores.redis, clockwork.NewFakeClockAt(written)).send(1, "POST")
	want := fmt.Sprintf("ratelimit:v1:{%x}:%016x", client[:16], counter)
	assert.Contains(t, stores.client.Keys(t.Context(), "*").Val(), want)
}
