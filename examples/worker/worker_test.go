package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

// runWorkers returns when they have all ended.
func runWorkers(t *testing.T, program string, n int, redisAddr string, receiver http.HandlerFunc) {
	file := e2e.File(t, "limits.yaml", fmt.Sprintf("%s\nonStoreFailure: deny\nstore: {type: redis, url: 'redis://%s', timeout: 5s}", limits, redisAddr))
	server := httptest.NewServer(receiver)
	defer server.Close()
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() {
			out, err := e2e.Command(program, "-config", file, "-vendor", server.URL).CombinedOutput()
			assert.NoError(t, err, "%s", out)
		})
	}
	wg.Wait()
}

func TestThreeWorkersKeepToOneRate(t *testing.T) {
	addr, program := e2e.Redis(t).Addr, e2e.Build(t, ".")
	began := time.Now()
	var arrived atomic.Int64
	runWorkers(t, program, 3, addr, func(http.ResponseWriter, *http.Request) {
		assert.LessOrEqual(t, arrived.Add(1), 1+time.Since(began).Milliseconds()/100)
	})
	assert.EqualValues(t, 45, arrived.Load())

	admin := redis.NewClient(&redis.Options{Addr: addr})
	defer func() { require.NoError(t, admin.Close()) }()
	stats := regexp.MustCompile(`evalsha:calls=(\d+)`).FindStringSubmatch(admin.Info(t.Context(), "commandstats").Val())
	require.NotNil(t, stats)
	scripts, _ := strconv.Atoi(stats[1])
	t.Log(scripts, "store calls")
	assert.LessOrEqual(t, scripts, 5*45)
}

func TestTwoWorkersHeedOneRetryAfter(t *testing.T) {
	var mu sync.Mutex
	var busyUntil time.Time
	var refused int
	delivered := map[string]int{}
	runWorkers(t, e2e.Build(t, "."), 2, e2e.Redis(t).Addr, func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if len(delivered) == 5 && busyUntil.IsZero() {
			busyUntil = time.Now().Add(3 * time.Second)
		}
		if time.Now().Before(busyUntil) {
			refused++
			w.Header().Set("Retry-After", "3")
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		delivered[r.URL.Path]++
	})
	// The rate would let 30 through in that time. A second one can only have been in flight already.
	assert.Contains(t, []int{1, 2}, refused)
	assert.Len(t, delivered, 15)
	for path, times := range delivered {
		assert.Equal(t, 2, times, path)
	}
}
