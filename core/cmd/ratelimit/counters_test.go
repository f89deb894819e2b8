package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/admin"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/operating/inspect"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
	"github.com/ratelimit/ratelimit/core/pgstore"
)

const policies = `
policies:
  perIp: 10/hour
  perUser: {rate: 2/hour, key: identity, settle: true, plans: {pro: 5/day}}
  everyone: {rate: 50/hour, key: global}
routes: {"GET /a/{id}": [perIp, perUser, everyone, 7/day]}`

// service returns a function that sends a request to a service with this file.
func service(t *testing.T, limits string) func(ip, user string) int {
	engine := serve(t, limits)
	identify := func(r *http.Request) core.Identity { return core.Identity{ID: r.Header.Get("User")} }
	handler := refadapter.Wrap(adapter.AfterAuth(engine, true), nil, identify, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	return func(ip, user string) int {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/a/1", http.NoBody)
		r.RemoteAddr, r.Header["User"] = ip+":1", []string{user}
		handler.ServeHTTP(w, r)
		return w.Code
	}
}

func TestStatusAndReset(t *testing.T) {
	for name, store := range map[string]func(*testing.T) string{
		"redis": func(t *testing.T) string {
			return fmt.Sprintf("store: {type: redis, timeout: 20s, url: %q}", redistest.Start(t).URL())
		},
		"file": func(t *testing.T) string { return fmt.Sprintf("store: {type: file, dir: %q}", t.TempDir()) },
	} {
		t.Run(name, func(t *testing.T) {
			limits := file(t, "limits.yaml", store(t)+policies)
			send := service(t, limits)
			for _, want := range []int{200, 200, 429} {
				require.Equal(t, want, send("192.0.2.1", "ann"))
				require.Equal(t, want, send("192.0.2.2", "bob"))
			}
			left := func(args ...string) map[string]int64 {
				found := map[string]int64{}
				out := result[struct{ Counters, Cleared []inspect.Counter }](t, args...)
				for _, c := range append(out.Counters, out.Cleared...) {
					found[c.Policy] = *c.Rows()[0].Remaining
				}
				return found
			}
			assert.Equal(t, map[string]int64{"perUser": 0, "everyone": 44}, left("status", limits, "--identity", "ann"))
			assert.Equal(t, map[string]int64{"perIp": 7, "7/day": 4, "everyone": 44}, left("status", limits, "--ip", "192.0.2.1"))
			assert.Regexp(t, `if on any other plan 2/1h 2 0 then used up for .+? identity="ann" perUser, if on pro 5/1d 0 5 then unused`, words(run(t, "", "status", limits, "--identity", "ann").stdout))

			assert.Equal(t, map[string]int64{"perUser": 0}, left("reset", limits, "--identity", "ann", "--plan", "pro"))
			assert.Equal(t, map[string]int64{"perIp": 7, "7/day": 4}, left("reset", limits, "--ip", "192.0.2.1"))
			assert.Contains(t, run(t, "", "reset", limits, "--ip", "192.0.2.1").stdout, "Nothing to clear")
			assert.Equal(t, map[string]int64{"perIp": 7, "7/day": 4, "perUser": 0, "everyone": 44}, left("status", limits, "--ip", "192.0.2.2", "--identity", "bob"))
			assert.Equal(t, 200, send("192.0.2.1", "ann"))
			assert.Equal(t, 429, send("192.0.2.2", "bob"))
		})
	}
}

func TestCountersThatCannotBeReached(t *testing.T) {
	down := "store: {type: redis, url: 'redis://:hunter2@127.0.0.1:" + redistest.FreePort(t) + "'}"
	for _, command := range []string{"status", "reset"} {
		for store, want := range map[string]string{"": "inside the running service", down: "connection refused"} {
			out := run(t, "", command, file(t, "limits.yaml", store+policies), "--identity", "ann")
			assert.Equal(t, 1, out.code)
			assert.Contains(t, out.stderr, want)
			assert.NotContains(t, out.stderr, "hunter2")
		}
		assert.Contains(t, run(t, "", command, file(t, "limits.yaml", down+policies)).stderr, "no client was named")
	}
}

func TestTheCommandKnowsPostgreSQL(t *testing.T) {
	offline := file(t, "limits.yaml", "store: {type: postgres, url: '${DATABASE_URL}'}\ndefault: 1/s")
	assert.Equal(t, outcome{stdout: offline + ": ok\n"}, run(t, "", "check", offline))

	limits := file(t, "limits.yaml", "store: {type: postgres, timeout: 20s, url: '"+startPostgres(t)+"'}"+onCallPolicies)
	engine, ann := serve(t, limits, config.WithStore("postgres", pgstore.FromSettings)), core.Identity{ID: "ann"}
	require.True(t, admits(t, engine, ann))
	assert.Contains(t, words(run(t, "", "status", limits, "--identity", "ann").stdout), "perUser 100/1d 1 99")
	assert.Contains(t, run(t, "", "reset", limits, "--identity", "ann").stdout, "Cleared")
	require.Zero(t, run(t, "", "block", limits, "--identity", "ann", "--for", "1h").code)
	redistest.Await(t, "the block", func() bool { return !admits(t, engine, ann) })

	admin.New(engine, func(*http.Request) (string, admin.Access) { return "", admin.None }, admin.AllServers())
	admits(t, engine, ann)
	assert.Eventually(t, func() bool { return strings.Contains(words(run(t, "", "top", limits).stdout), "ann 1 block") }, 30*time.Second, 200*time.Millisecond)
}

// startPostgres runs the server of pgstore's tests, whose package no other module can import.
func startPostgres(t *testing.T) (url string) {
	server := exec.Command("go", "run", "github.com/ratelimit/ratelimit/core/pgstore/internal/pgtest/serve")
	server.Env = append(os.Environ(), "GOWORK=") // also if the test runs without the workspace
	server.Stderr = t.Output()
	input, _ := server.StdinPipe() // Start would fail too
	output, _ := server.StdoutPipe()
	require.NoError(t, server.Start())
	t.Cleanup(func() { assert.NoError(t, errors.Join(input.Close(), server.Wait())) })
	_, err := fmt.Fscanln(output, &url)
	require.NoError(t, err, "make test installs PostgreSQL")
	return url
}
