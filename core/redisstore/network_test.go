//go:build slow

package redisstore_test

import (
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// overEachNetwork runs a test without and with TLS.
func overEachNetwork(t *testing.T, roundTrip time.Duration, test func(t *testing.T, url string, proxy *redistest.Proxy)) {
	server, secure := startTLS(t, "127.0.0.1")
	for scheme, addr := range map[string]string{"redis": server.Addr, "rediss": secure} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			proxy := redistest.StartProxy(t, addr, roundTrip)
			test(t, scheme+"://"+proxy.Addr, proxy)
		})
	}
}

func TestSuiteBehindADelay(t *testing.T) {
	overEachNetwork(t, 100*time.Millisecond, func(t *testing.T, url string, _ *redistest.Proxy) {
		limittest.TestStore(t, func(t *testing.T) store.Store {
			t.Parallel() // each waits for the network most of the time
			return fresh(redisstore.Store{URL: url})(t)
		})
	})
}

const fiveAMinute = "{onStoreFailure: allow, policies: {p: {rate: 5/minute, key: identity, settle: true}}}"

func admitted(outcomes []core.Outcome) (n int) {
	for _, o := range outcomes {
		if o != core.Rejected {
			n++
		}
	}
	return n
}

func TestAFarServerIsExactFromTheFirstRequest(t *testing.T) {
	overEachNetwork(t, 100*time.Millisecond, func(t *testing.T, url string, proxy *redistest.Proxy) {
		s := start(t, redisstore.Store{URL: url, Prefix: rand.Text()}, fiveAMinute)
		assert.Equal(t, 5, admitted(s.Outcomes(20, "ann")))
		assert.Empty(t, s.Log.String())

		proxy.SetRoundTrip(500 * time.Millisecond)
		assert.Equal(t, core.FailedOpen, s.TakeAs("ann", "p").Outcome)
		proxy.SetRoundTrip(100 * time.Millisecond)
		s.AwaitDelivery()
		assert.Equal(t, 5, admitted(s.Outcomes(20, "bob")))
		assert.LessOrEqual(t, proxy.Connections(), 4, "a blip costs no connection; one is for reading the overrides")

		proxy.DropConnections()
		assert.Equal(t, 5, admitted(s.Outcomes(20, "cy")))
	})
}

func TestAFloodOnAFarServerWaitsBoundedlyAndIsCounted(t *testing.T) {
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr, 200*time.Millisecond)
	s := start(t, redisstore.Store{URL: "redis://" + proxy.Addr, Timeout: 500 * time.Millisecond}, fiveAMinute)
	require.NoError(t, s.Ping(t.Context()))
	var wg sync.WaitGroup
	var passed, uncounted, late atomic.Int64
	tick := time.Tick(10 * time.Millisecond)
	for i := range 15_000 {
		if i%50 == 0 {
			<-tick
		}
		wg.Go(func() {
			began := time.Now()
			switch s.TakeAs(fmt.Sprint(i%100), "p").Outcome {
			case core.Allowed:
				passed.Add(1)
			case core.FailedOpen:
				uncounted.Add(1)
			default:
			}
			if time.Since(began) > 3*time.Second { // four timeouts, and a busy machine
				late.Add(1)
			}
		})
	}
	wg.Wait()
	assert.Zero(t, uncounted.Load())
	assert.Zero(t, late.Load())
	if s.Log.Count("faster than the store can decide") == 0 {
		assert.EqualValues(t, 500, passed.Load())
	}
	assert.LessOrEqual(t, passed.Load(), int64(1000), "the store's limit, and this process's own")
}
