//go:build scale

package pgstore_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
	"github.com/ratelimit/ratelimit/core/pgstore"
	"github.com/ratelimit/ratelimit/core/pgstore/internal/pgtest"
)

// These tests run under the default timeout, and so one at a time.

type fleet struct {
	servers []service
	proxy   *redistest.Proxy
	// local counts the decisions that the store has not made.
	local atomic.Int64
}

func startFleet(t *testing.T, size int, away time.Duration, file string) *fleet {
	f := &fleet{proxy: redistest.StartProxy(t, pgtest.Start(t).Addr, 0)}
	for range size {
		s := start(t, pgstore.Store{URL: pgtest.URLAt(f.proxy.Addr)}, file)
		redistest.Await(t, "a connection", func() bool { return s.Ping(t.Context()) == nil })
		f.servers = append(f.servers, s)
	}
	f.proxy.SetRoundTrip(away)
	return f
}

// play spreads requests evenly over time and servers, and waits for them.
func (f *fleet) play(requests, perSecond int, request func(s service, i int)) {
	var running sync.WaitGroup
	began := time.Now()
	for i := range requests {
		time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(perSecond))))
		running.Go(func() { request(f.servers[i%len(f.servers)], i) })
	}
	running.Wait()
}

// admitted plays requests of clients that are each new.
func (f *fleet) admitted(requests, perSecond int, policies func(i int) []string) int64 {
	var admitted atomic.Int64
	f.play(requests, perSecond, func(s service, i int) {
		d, err := s.Take(s.t.Context(), user(fmt.Sprint(i)), policies(i)...)
		assert.NoError(s.t, err)
		if d.Outcome == core.Allowed {
			admitted.Add(1)
		}
		if isLocal(d) {
			f.local.Add(1)
		}
	})
	return admitted.Load()
}

func (f *fleet) assertUntroubled(t *testing.T) {
	assert.Zero(t, f.local.Load())
	for _, s := range f.servers {
		assert.NotContains(t, s.log.String(), "the store is down")
		assert.NotContains(t, s.log.String(), "some are counted in this process")
	}
}

func TestAFleetKeepsAGlobalLimit(t *testing.T) {
	const file = `
policies:
  fixed: {rate: 1500/week, key: global}
  bucket: {rate: 1500/week, key: global, algorithm: token-bucket}
  own: {rate: 5/hour, key: identity, algorithm: sliding-window}`
	ways := map[string]func(int) []string{
		"the shortcut": func(int) []string { return []string{"fixed"} },
		"the long way": func(int) []string { return []string{"bucket", "own"} },
		"both":         func(i int) []string { return []string{"fixed", "own"}[:1+i%3%2] },
	}
	for size, away := range map[int]time.Duration{4: 30 * time.Millisecond, 20: 5 * time.Millisecond} {
		for way, policies := range ways {
			t.Run(fmt.Sprint(size, " servers, ", way), func(t *testing.T) {
				f := startFleet(t, size, away, file)
				assert.EqualValues(t, 1500, f.admitted(1800, 300, policies))
				f.assertUntroubled(t)
			})
		}
	}
}

func TestAFleetTakesAFloodOfNewClients(t *testing.T) {
	for _, name := range bothWays {
		t.Run(name, func(t *testing.T) {
			f := startFleet(t, 12, 30*time.Millisecond, "policies: {p: {rate: 5/hour, key: identity, algorithm: "+name+"}}")
			assert.EqualValues(t, 8000, f.admitted(8000, 4000, func(int) []string { return []string{"p"} }))
			f.assertUntroubled(t)
		})
	}
}

func TestARejectedLoginHoldsUpNobodyInAFleet(t *testing.T) {
	f := startFleet(t, 20, 5*time.Millisecond, `
onStoreFailure: allow
policies: {p: {rate: 5/hour, countStatus: [401]}}
default: [p]`)
	login := func(s service, from string, status int) int {
		handler := refadapter.Wrap(adapter.BeforeAuth(s.Engine), nil, nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/login", http.NoBody)
		r.RemoteAddr = from + ":1"
		handler.ServeHTTP(w, r)
		return w.Code
	}
	var guesses atomic.Int64
	guess := func(s service, _ int) {
		if login(s, "192.0.2.1", http.StatusUnauthorized) != http.StatusTooManyRequests {
			guesses.Add(1)
		}
	}
	f.play(1100, 330, func(s service, i int) {
		if i%11 != 0 {
			guess(s, i)
			return
		}
		assert.Equal(t, http.StatusOK, login(s, fmt.Sprint("198.51.100.", i/11), http.StatusOK))
	})
	assert.EqualValues(t, 5, guesses.Load())
	f.assertUntroubled(t)

	var locking atomic.Int64
	f.proxy.Tap(func(piece string) { locking.Add(int64(strings.Count(piece, "ROW EXCLUSIVE"))) })
	f.play(300, 300, guess)
	assert.EqualValues(t, 5, guesses.Load())
	assert.Less(t, locking.Load(), int64(30), "its rejections take no lock")
}
