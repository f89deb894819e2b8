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

func TestThreeWorkersKeepToOneRate(t *testing.T) {
	addr, program := e2e.Redis(t).Addr, e2e.Build(t, ".")
	file := e2e.File(t, "limits.yaml", fmt.Sprintf("%s\nonStoreFailure: deny\nstore: {type: redis, url: 'redis://%s', timeout: 5s}", limits, addr))
	began := time.Now()
	var arrived atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		assert.LessOrEqual(t, arrived.Add(1), 1+time.Since(began).Milliseconds()/100)
	}))
	defer server.Close()
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			out, err := e2e.Command(program, "-config", file, "-vendor", server.URL).CombinedOutput()
			assert.NoError(t, err, "%s", out)
		})
	}
	wg.Wait()
	assert.EqualValues(t, 45, arrived.Load())

	admin := redis.NewClient(&redis.Options{Addr: addr})
	defer func() { require.NoError(t, admin.Close()) }()
	stats := regexp.MustCompile(`evalsha:calls=(\d+)`).FindStringSubmatch(admin.Info(t.Context(), "commandstats").Val())
	require.NotNil(t, stats)
	scripts, _ := strconv.Atoi(stats[1])
	t.Log(scripts, "store calls")
	assert.LessOrEqual(t, scripts, 5*45)
}
