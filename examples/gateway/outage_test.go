package main

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

func atOnce(_ context.Context, n int) iter.Seq[string] {
	return slices.Values(slices.Repeat([]string{"word"}, n))
}

// customer calls two servers in turn, and retries as it is told to.
type customer struct {
	t    *testing.T
	urls [2]string

	mu          sync.Mutex
	calls       int
	tokens      int64
	lastOverage string
	notices     []int
}

func (c *customer) call(tokens int) {
	for {
		c.mu.Lock()
		c.calls++
		url := c.urls[c.calls%2]
		c.mu.Unlock()
		res := e2e.Send(c.t, "POST", url+path, fmt.Sprint("model=large&tokens=", tokens), "X-Api-Key: pro-key")
		if res.Status != http.StatusOK {
			seconds, err := strconv.Atoi(res.Header.Get("Retry-After"))
			if !assert.NoError(c.t, err) {
				return
			}
			time.Sleep(time.Duration(seconds) * time.Second)
			continue
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.tokens += int64(strings.Count(res.Body, "data:"))
		c.lastOverage = res.Header.Get("X-Overage-Tokens")
		return
	}
}

// callMany sends more at once than the customer has streams, so that some have to retry.
func (c *customer) callMany(n, tokens int) {
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() { c.call(tokens) })
	}
	wg.Wait()
}

// The servers have the default timeout and onStoreFailure.
func TestAMonthAddsUpThroughAnOutage(t *testing.T) {
	redis, c := e2e.Redis(t), &customer{t: t}
	var engines [2]*core.Engine
	countedLocally := false
	for i := range engines {
		cfg, err := config.Parse("limits.yaml", fmt.Appendf(nil, "%s\nstore: {type: redis, url: 'redis://%s'}", limits, redis.Addr))
		require.NoError(t, err)
		cfg.Logger = slog.New(slog.DiscardHandler)
		cfg.Observer.Decision = func(e core.Event) {
			c.mu.Lock()
			defer c.mu.Unlock()
			countedLocally = countedLocally || e.Local
		}
		cfg.Observer.Threshold = func(e core.Event) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.notices = append(c.notices, e.Percent)
		}
		engines[i], err = core.New(cfg)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, engines[i].Close()) })
		c.urls[i] = e2e.Serve(t, engines[i], model(atOnce).routes)
	}
	storeHasItAll := func() bool {
		for _, engine := range engines {
			d, err := engine.Peek(t.Context(), core.Subject{Identity: apiKeys["pro-key"]}, "monthly")
			if q := slices.Collect(d.Quotas()); err != nil || q[0].Local || q[0].Used != c.tokens {
				return false
			}
		}
		return true
	}

	c.callMany(7, 1000)
	var outage sync.WaitGroup
	outage.Go(func() { redis.Freeze(1500 * time.Millisecond) })
	c.callMany(10, 30) // below the estimate
	c.callMany(8, 250) // above it, and past 80%
	outage.Wait()
	require.Eventually(t, storeHasItAll, 20*time.Second, 10*time.Millisecond)
	c.callMany(6, 300)
	c.call(1)

	assert.EqualValues(t, 11_101, c.tokens)
	require.Eventually(t, storeHasItAll, 20*time.Second, 10*time.Millisecond)
	c.mu.Lock()
	defer c.mu.Unlock()
	assert.True(t, countedLocally)
	assert.ElementsMatch(t, []int{80, 100}, c.notices)
	assert.NotEmpty(t, c.lastOverage)
}
