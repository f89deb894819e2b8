package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

// stream returns the body of a long answer, or nil for a 429.
func stream(ctx context.Context, t *testing.T, url string) io.Closer {
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, url+path+"?model=small&tokens=10000", strings.NewReader(""))
	r.Header.Set("X-Api-Key", "demo-key")
	res, err := http.DefaultClient.Do(r)
	if !assert.NoError(t, err) {
		return nil
	}
	if res.StatusCode == http.StatusOK {
		return res.Body
	}
	assert.Equal(t, http.StatusTooManyRequests, res.StatusCode)
	_ = res.Body.Close()
	return nil
}

func TestStreamsAreCappedAcrossProcesses(t *testing.T) {
	file := e2e.File(t, "limits.yaml", fmt.Sprintf(`
store: {type: redis, url: "redis://%s", timeout: 5s}
onStoreFailure: deny
default: [{concurrent: 50, key: identity, lease: 2s}, {rate: 1000000/day, key: identity, settle: true}]`, e2e.Redis(t).Addr))
	program, urls, kills := e2e.Build(t, "."), make([]string, 4), make([]func(), 4)
	for i := range urls {
		urls[i], kills[i] = e2e.Launch(t, program, "-config", file)
	}

	// A client sees a stream for no longer than its handler runs.
	var mu sync.Mutex
	var open, most int
	count := func(n int) {
		mu.Lock()
		defer mu.Unlock()
		open += n
		most = max(most, open)
	}
	var wg sync.WaitGroup
	for i := range 80 {
		wg.Go(func() {
			for round := range 6 {
				body := stream(t.Context(), t, urls[(i+round)%4])
				if body == nil {
					time.Sleep(100 * time.Millisecond)
					continue
				}
				count(1)
				time.Sleep(time.Duration(max(1000-2000*round, 20+i)) * time.Millisecond)
				count(-1)
				_ = body.Close()
			}
		})
	}
	wg.Wait()
	assert.Equal(t, 50, most)

	fill := func(url string) {
		held := 0
		require.Eventually(t, func() bool {
			if stream(t.Context(), t, url) != nil {
				held++
			}
			return held == 50
		}, 20*time.Second, time.Millisecond)
	}
	fill(urls[0])
	require.Nil(t, stream(t.Context(), t, urls[1]))
	kills[0]()
	time.Sleep(2 * time.Second)
	require.NotNil(t, stream(t.Context(), t, urls[1]), "a killed server's slots are back within a lease")
}
