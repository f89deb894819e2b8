//go:build slow

package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

func TestFourProcessesPrefetchThroughAKillAndAnOutage(t *testing.T) {
	const limit = 20_000
	redis, program := e2e.Redis(t), e2e.Build(t, ".")
	file := e2e.File(t, "limits.yaml", fmt.Sprintf(`
store: {type: redis, url: "redis://%s"}
onStoreFailure: deny
routes: {/api/me: {rate: %d/day, key: identity, prefetch: true}}`, redis.Addr, limit))
	urls, kills := make([]string, 4), make([]func(), 4)
	for i := range urls {
		urls[i], kills[i] = e2e.Launch(t, program, "-config", file)
	}
	var admitted atomic.Int64
	var wg sync.WaitGroup
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 8}}
	defer client.CloseIdleConnections()
	for i := range 16 {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(17, uint64(i)))
			for rejected, until := 0, time.Now().Add(3*time.Minute); rejected < 300 && time.Now().Before(until); {
				user := "busy"
				if random.IntN(10) == 0 {
					user = fmt.Sprint("quiet", random.IntN(200))
				}
				r, _ := http.NewRequest(http.MethodGet, urls[i%4]+"/api/me", http.NoBody)
				r.Header.Set("Authorization", "Bearer "+user)
				res, err := client.Do(r)
				if err != nil {
					return // its server was killed
				}
				_, _ = io.Copy(io.Discard, res.Body)
				_ = res.Body.Close()
				switch {
				case user != "busy":
					assert.NotEqual(t, http.StatusTooManyRequests, res.StatusCode)
				case res.StatusCode == http.StatusOK:
					admitted.Add(1)
				case res.StatusCode == http.StatusTooManyRequests:
					rejected++
					time.Sleep(5 * time.Millisecond)
				}
			}
		})
	}
	assert.Eventually(t, func() bool { return admitted.Load() > limit/4 }, 2*time.Minute, time.Millisecond)
	kills[0]()
	redis.Freeze(2 * time.Second)
	wg.Wait()
	t.Log(admitted.Load(), "admitted")
	assert.LessOrEqual(t, admitted.Load(), int64(limit))
	assert.GreaterOrEqual(t, admitted.Load(), int64(limit*95/100), "each server may lose 1% to the kill or the outage")
}
