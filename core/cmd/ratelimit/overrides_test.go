package main

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
)

func TestStatusStatesOnlyWhatItKnows(t *testing.T) {
	limits := file(t, "limits.yaml", fmt.Sprintf(`
store: {type: file, dir: %q}
policies:
  perIp: 10/hour
  perUser: {rate: 10/minute, key: identity, plans: {pro: 100/minute}}
  monthly: {rate: 1000/month, key: "attr:org", anchored: true}
  login: {rate: 1/minute, key: identity, ban: 1h}
  streams: {concurrent: 3, key: identity}
default: monthly`, t.TempDir()))
	engine := serve(t, limits)
	ann := core.Subject{Identity: core.Identity{ID: "ann", Plan: "pro", Attrs: map[string]string{"org": "acme"}}, Costs: map[string]int64{"perUser": 12}}
	for range 2 {
		_, err := engine.Take(t.Context(), ann, "perUser", "monthly", "login", "streams")
		require.NoError(t, err)
	}
	say := func(command string, args ...string) string {
		out := run(t, "", append([]string{command, limits}, args...)...)
		return words(out.stdout + out.stderr)
	}
	status := say("status", "--identity", "ann", "--plan", "por")
	for _, want := range []string{
		"perUser, if on pro 100/1m 12 88", "perUser, if on any other plan 10/1m 12 0 then used up", `did you mean "pro"?`,
		"Left out: monthly, which counts by attr:org.", "Left out: perIp, which counts by ip.", "login 1/1m 1 0 banned for", "streams 3 concurrent 1 2 in use",
	} {
		assert.Contains(t, status, want)
	}
	assert.NotContains(t, say("status", "--identity", "ann", "--plan", "pro"), "used up")
	const anchor, end = "2020-01-15T09:30 Asia/Tokyo", `-15 09:30:00 JST`
	assert.Contains(t, say("status", "--attr", "org=globex", "--anchor", anchor), end)
	assert.Contains(t, say("explain", "GET", "/", "--attr", "org=globex", "--anchor", anchor), end)

	assert.Contains(t, say("reset", "--identity", "ann", "--attr", "org=acme", "--dry-run"), "would clear")
	assert.Contains(t, say("status", "--identity", "ann"), "banned")
	assert.Contains(t, say("reset", "--identity", "ann", "--attr", "org=acme"), `Kept monthly, as others share attr:org="acme"`)
	status = say("status", "--identity", "ann", "--attr", "org=acme")
	assert.NotContains(t, status, "banned")
	assert.Contains(t, status, "monthly 1000/month 1 999")
	assert.Contains(t, say("reset", "--identity", "ann", "--policy", "monthly"), "counts by attr:org; give that")
	assert.Contains(t, say("reset", "--attr", "org=acme", "--policy", "monthly"), "Cleared")

	assert.Contains(t, say("override", "perUser", "--identity", "ann", "--rate", "off", "--for", "1d"), "perUser at off")
	assert.Contains(t, say("grant", "monthly", "--attr", "org=acme", "--units", "5", "--anchor", anchor, "--id", "x"), "5 more of monthly (id x)")
	assert.Contains(t, say("block", "--identity", "ann", "--for", "1h", "--reason", "\x1b[2J"), `\x1b[2J`)
	assert.Len(t, result[map[string][]struct{}](t, "overrides", limits)["overrides"], 3)
	assert.Contains(t, say("status", "--identity", "ann"), "identity ann blocked")
	assert.Len(t, result[map[string][]struct{}](t, "lift", limits, "--identity", "ann")["lifted"], 2)
	assert.Contains(t, say("lift", "--identity", "ann"), "no such block")
}

func TestVersionAndUnknownNames(t *testing.T) {
	assert.Regexp(t, `^ratelimit \S+\n$`, run(t, "", "--version").stdout)
	assert.Contains(t, run(t, "", "explain", file(t, "limits.yaml", "default: mine"), "GET", "/").stderr, "--limiter")
}

func TestReplayShowsBans(t *testing.T) {
	var log string
	for _, minute := range []int{0, 0, 0, 2, 5, 5, 5, 30} {
		log += fmt.Sprintf("192.0.2.1 - - [01/Jan/2030:10:%02d:00 +0000] \"GET / HTTP/1.1\" 200 1\n", minute)
	}
	out := run(t, log, "replay", file(t, "limits.yaml", "{policies: {p: {rate: 2/minute, ban: [5m, 1h]}}, default: p}"), "-")
	assert.Contains(t, out.stdout, "Bans under p: 2, which rejected 2 more requests.")
}

func TestTheCommandKnowsSlotsAndWaiting(t *testing.T) {
	limits := file(t, "limits.yaml", "{policies: {streams: {concurrent: 3}, paced: {rate: 9/second, wait: 2s}}, default: [streams, paced]}")
	assert.Contains(t, run(t, "", "check", limits, "--strict").stdout, ": ok")
	explained := words(run(t, "", "explain", limits, "GET", "/").stdout)
	assert.Contains(t, explained, "streams before-auth 3 concurrent")
	assert.Contains(t, explained, "9/second, waits up to 2s")
	replayed := words(run(t, `192.0.2.1 - - [01/Jan/2030:10:00:00 +0000] "GET / HTTP/1.1" 200 1`, "replay", limits).stdout)
	assert.Contains(t, replayed, "streams left out: a log does not show which requests ran at the same time")
	assert.Contains(t, replayed, "paced in part: a replay holds no request up")
}
