//go:build slow

package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

// perAlgorithm gives each algorithm a pair of policies, and a rule of its own.
// Their interval is so long that nothing refills during a test.
func perAlgorithm(store string, a *algorithm.Algorithm) string {
	return strings.NewReplacer("STORE", store, "NAME", a.Name).Replace(`
store: STORE
policies:
  NAME: {rate: 50/366 days, algorithm: NAME}
  NAME-ip: {rate: 120/366 days, algorithm: NAME}
  NAME-user: {rate: 50/366 days, algorithm: NAME, key: identity}
routes:
  /ping: NAME
  /api/me: [NAME-ip, NAME-user]`)
}

// testFourProcesses wants exactly 50 requests to pass, each with its own number.
func testFourProcesses(t *testing.T, program, store string, requests int) {
	for _, a := range algorithm.Builtin() {
		t.Run(a.Name, func(t *testing.T) {
			file := e2e.File(t, "limits.yaml", perAlgorithm(store, a))
			var urls []string
			for _, framework := range []string{"gin", "echo", "nethttp", "gin"} {
				urls = append(urls, e2e.Start(t, program, "-config", file, "-framework", framework))
			}
			for path, policy := range map[string]string{"/ping": a.Name, "/api/me": a.Name + "-user"} {
				responses := e2e.Parallel(requests, func(i int) e2e.Response { return e2e.Get(t, urls[i%4]+path, "Authorization: Bearer alice") })
				require.Len(t, responses[200], 50, path)
				require.Len(t, responses[429], requests-50, path)
				left, seen := regexp.MustCompile(`"`+policy+`";r=(\d+)`), map[string]bool{}
				for _, res := range responses[200] {
					r := left.FindStringSubmatch(res.Header.Get("RateLimit"))
					require.NotNil(t, r, "a request failed open")
					seen[r[1]] = true
				}
				assert.Len(t, seen, 50, "an r value repeats")
			}
		})
	}
}

func TestProcessesShareOneLimit(t *testing.T) {
	program := e2e.Build(t, ".")
	t.Run("redis", func(t *testing.T) {
		testFourProcesses(t, program, fmt.Sprintf("{type: redis, url: 'redis://%s'}", e2e.Redis(t).Addr), 2000)
	})
	t.Run("file", func(t *testing.T) {
		testFourProcesses(t, program, fmt.Sprintf("{type: file, dir: %q}", t.TempDir()), 200)
	})
	t.Run("a daily quota survives kill -9", func(t *testing.T) {
		file := e2e.File(t, "limits.yaml", fmt.Sprintf("{store: {type: file, dir: %q}, default: 3/day}", t.TempDir()))
		for _, want := range [][]int{{200, 200}, {200, 429}} {
			url, kill := e2e.Launch(t, program, "-config", file)
			assert.Equal(t, want, e2e.Statuses(2, func() e2e.Response { return e2e.Get(t, url+"/ping") }))
			kill()
		}
	})
}
