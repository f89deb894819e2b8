package main

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/admin"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
)

const onCallPolicies = `
onStoreFailure: deny
policies:
  perUser: {rate: 100/day, key: identity}
  login: {rate: 1/hour, ban: 2h}`

func onRedis(t *testing.T, server *redistest.Server) (limits string) {
	return file(t, "limits.yaml", "store: {type: redis, timeout: 1s, url: '"+server.URL()+"'}"+onCallPolicies)
}

func serve(t *testing.T, limits string, opts ...config.Option) *core.Engine {
	cfg, err := config.Load(limits, opts...)
	require.NoError(t, err)
	engine, err := core.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, engine.Close()) })
	return engine
}

func admits(t *testing.T, engine *core.Engine, who core.Identity) bool {
	d, err := engine.Take(t.Context(), core.Subject{Identity: who}, "perUser")
	require.NoError(t, err)
	require.NotEqual(t, core.Unavailable, d.Outcome, "an outage is no rejection")
	return d.Allowed()
}

func TestSeveralAttributesMeanAllTogether(t *testing.T) {
	limits := onRedis(t, redistest.Start(t))
	out := run(t, "", "block", limits, "--attr", "org=free9", "--attr", "model=big", "--for", "1h")
	assert.Contains(t, out.stdout, "model=big")
	assert.Contains(t, out.stdout, "org=free9")
	out = run(t, "", "override", limits, "perUser", "--attr", "org=acme", "--attr", "model=big", "--rate", "1/day", "--for", "1h")
	require.Zero(t, out.code, out.stderr)

	engine := serve(t, limits)
	user := func(org, model string) core.Identity {
		return core.Identity{ID: org + model, Attrs: map[string]string{"org": org, "model": model}}
	}
	twice := func(who core.Identity) []bool { return []bool{admits(t, engine, who), admits(t, engine, who)} }
	assert.Equal(t, []bool{false, false}, twice(user("free9", "big")))
	assert.Equal(t, []bool{true, false}, twice(user("acme", "big")))
	assert.Equal(t, []bool{true, true}, twice(user("free9", "small")))
	assert.Equal(t, []bool{true, true}, twice(user("globex", "big")))
}

func TestNoRepeatedFlagIsDropped(t *testing.T) {
	limits := onRedis(t, redistest.Start(t))
	for want, args := range map[string][]string{
		"--ip is given more than once":       {"block", "--ip", "192.0.2.1", "--ip", "192.0.2.2", "--for", "1h"},
		"--identity is given more than once": {"reset", "--identity", "ann", "--identity", "bob"},
		"--for is given more than once":      {"block", "--identity", "ann", "--for", "1h", "--for", "1d"},
		`"org" is given twice`:               {"status", "--attr", "org=a", "--attr", "org=b"},
	} {
		out := run(t, "", append([]string{args[0], limits}, args[1:]...)...)
		assert.Equal(t, 1, out.code)
		assert.Contains(t, out.stderr, want)
	}
	assert.Empty(t, result[map[string][]struct{}](t, "overrides", limits)["overrides"])
}

func TestAPastedIdentityIsBlockedAndALongerBlockStays(t *testing.T) {
	limits := onRedis(t, redistest.Start(t))
	require.Zero(t, run(t, "", "block", limits, "--identity", "ann ", "--for", "30d", "--reason", "fraud").code)
	assert.False(t, admits(t, serve(t, limits), core.Identity{ID: "ann"}))

	out := run(t, "", "block", limits, "--identity", "ann", "--for", "1h", "--reason", "noise")
	assert.Contains(t, out.stderr, "longer")
	all := result[map[string][]core.Override](t, "overrides", limits)["overrides"]
	require.Len(t, all, 1)
	assert.Equal(t, "fraud", all[0].Reason)
}

func TestStatusMentionsARateFunc(t *testing.T) {
	assert.Contains(t, run(t, "", "status", onRedis(t, redistest.Start(t)), "--identity", "ann").stdout, "RateFunc")
}

func TestStatusSaysHowToNameAClient(t *testing.T) {
	limits := onRedis(t, redistest.Start(t))
	assert.Contains(t, run(t, "", "status", limits, "--ip", "192.0.2.0/24").stderr, "for a network any address in it")
	assert.Contains(t, run(t, "", "status", limits, "--identity", "ann").stdout, "name the client by that too: --ip")
}

func TestTopShowsAllServers(t *testing.T) {
	limits := onRedis(t, redistest.Start(t))
	assert.Contains(t, run(t, "", "top", limits).stderr, "admin.AllServers()")

	guesser := core.Subject{IP: netip.MustParseAddr("192.0.2.7")}
	for range 2 {
		engine := serve(t, limits)
		admin.New(engine, func(*http.Request) (string, admin.Access) { return "", admin.None }, admin.AllServers())
		for range 3 {
			_, err := engine.Take(t.Context(), guesser, "login")
			require.NoError(t, err)
		}
	}
	top := func() string { return words(run(t, "", "top", limits).stdout) }
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Contains(t, top(), "192.0.2.7 5 login")
	}, 30*time.Second, 500*time.Millisecond)
	assert.Contains(t, top(), "BANNED POLICY ENDS IN COUNTED BY 192.0.2.7 login")
	assert.Len(t, result[struct{ Servers []struct{} }](t, "top", limits).Servers, 2)
}

func TestAFrozenRedisFailsTheCommand(t *testing.T) {
	server := redistest.Start(t)
	limits := onRedis(t, server)
	server.Pause()
	for _, args := range [][]string{{"status", limits, "--identity", "ann"}, {"block", limits, "--identity", "ann", "--for", "1h"}} {
		out := run(t, "", args...)
		assert.Equal(t, 1, out.code)
		assert.Contains(t, out.stderr, "timeout")
	}
}

func TestReplayNamesClientsPoliciesAndTimes(t *testing.T) {
	var log strings.Builder
	for minute := range 18 {
		line := fmt.Sprintf("192.0.2.%d - - [01/Jan/2030:10:%02d:00 +0000] \"GET / HTTP/1.1\" 200 1\n", minute, minute)
		log.WriteString(strings.Repeat(line, 2+minute))
	}
	replay := func(policy string, args ...string) string {
		limits := file(t, "limits.yaml", "{policies: {p: "+policy+"}, default: p}")
		return words(run(t, log.String(), append([]string{"replay", limits}, args...)...).stdout)
	}
	page := filepath.Join(t.TempDir(), "report.html")
	report := replay("1/hour", "--html", page)
	assert.Contains(t, report, "192.0.2.17 19 18 94.74% 0 p 2030-01-01 10:17:00")
	assert.Contains(t, report, "These are 10 of 18.")
	assert.NotContains(t, replay("1/hour", "--clients", "18"), "These are")
	assert.Contains(t, replay("{rate: 1/hour, shadow: true}"), "192.0.2.17 19 0 0.00% 18 p (shadow) 2030-01-01 10:17:00")

	html, err := os.ReadFile(page)
	require.NoError(t, err)
	assert.Contains(t, string(html), "These are 10 of 18.")
	assert.Regexp(t, `(<span>10:\d\d[^<]*</span>){5}`, string(html))
}
