package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var program string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "ratelimit")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it is a temporary one
	program = filepath.Join(dir, "ratelimit")
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	if out, err := exec.Command("go", "build", fmt.Sprint("-race=", race), "-ldflags=-w", "-buildvcs=false", "-o", program, ".").CombinedOutput(); err != nil {
		log.Panic(string(out))
	}
	m.Run()
}

type outcome struct {
	stdout, stderr string
	code           int
}

// run gives the program none of our environment.
func run(t *testing.T, stdin string, args ...string) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = []string{"GORACE=atexit_sleep_ms=0"}, strings.NewReader(stdin), &stdout, &stderr
	require.NoError(t, cmd.Start())
	_ = cmd.Wait() // the exit code says the same
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// result runs a command that has to succeed, with --json.
func result[T any](t *testing.T, args ...string) (parsed T) {
	t.Helper()
	out := run(t, "", append(args, "--json")...)
	require.Zero(t, out.code, out.stderr)
	require.NoError(t, json.Unmarshal([]byte(out.stdout), &parsed))
	return parsed
}

func file(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// words makes a table's text independent of its column widths.
func words(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestHelpAndUsage(t *testing.T) {
	for _, command := range []string{"check", "explain", "status", "reset", "replay"} {
		assert.Contains(t, run(t, "", "--help").stdout, command)
		assert.Contains(t, run(t, "", command, "--help").stdout, "--json")
		assert.NotZero(t, run(t, "", command).code)
	}
}

func TestAFailureIsJSONToo(t *testing.T) {
	out := run(t, "", "explain", "missing.yaml", "GET", "/", "--json")
	assert.Equal(t, 1, out.code)
	assert.JSONEq(t, `{"error": "reading the policy file: open missing.yaml: no such file or directory"}`, out.stdout)
}

func TestCheck(t *testing.T) {
	good := file(t, "limits.yaml", "store: {type: redis, url: '${REDIS_URL}'}\ndefault: 1/s")
	assert.Equal(t, outcome{stdout: good + ": ok\n"}, run(t, "", "check", good))

	bad := file(t, "limits.yaml", "policies:\n  login: {rate: 5/m, algorithm: token-buket}\ndefault: logn")
	out := run(t, "", "check", bad)
	assert.Equal(t, 1, out.code)
	assert.Regexp(t, `limits.yaml:2: policies.login.algorithm: .*token-bucket.*\n.*limits.yaml:3: default: .*login`, out.stdout)
	var parsed checkResult
	require.NoError(t, json.Unmarshal([]byte(run(t, "", "check", bad, "--json").stdout), &parsed))
	assert.Len(t, parsed.Mistakes, 2)

	caveatful := file(t, "limits.yaml", "routes:\n  /a: {rate: 1/s, key: identity}\n  /b: {rate: 1/s, key: 'header:Key'}")
	warnings := result[checkResult](t, "check", caveatful).Warnings
	require.Len(t, warnings, 2)
	assert.Contains(t, warnings[0].String(), ":2: routes./a: nothing is charged before authentication")
	assert.Contains(t, warnings[1].String(), ":3: routes./b: clients choose the key")
	assert.Equal(t, 1, run(t, "", "check", caveatful, "--strict").code)

	custom := file(t, "limits.yaml", "{store: {type: etcd, host: h}, default: [old, {rate: 1/s, algorithm: mine}]}")
	assert.Equal(t, 1, run(t, "", "check", custom).code)
	assert.Contains(t, run(t, "", "check", custom).stdout, "pass it with --limiter")
	assert.Zero(t, run(t, "", "check", custom, "--store", "etcd", "--limiter", "old", "--algorithm", "mine").code)
}

func TestExplain(t *testing.T) {
	limits := file(t, "limits.yaml", `
store: {type: redis, url: '${REDIS_URL}'}
trustedProxies: 10.0.0.0/8
exempt: {identities: monitor}
policies:
  perIp: 100/minute
  perUser: {rate: 10/day, key: identity, plans: {pro: 99/day, staff: off}}
default: perIp
routes: {/users/*: perIp, "GET /users/{id}": [default, {use: perUser, cost: 2}], /healthz: off}`)
	for args, wants := range map[string][]string{
		"get /users/7 --ip 10.0.0.1 -H X-Forwarded-For:2001:db8::1 --identity ann --plan pro": {
			"Rule: GET /users/{id} Why: it is the most specific",
			"Not: /users/*, as an exact rule comes before a prefix",
			"Client: 2001:db8::1 (X-Forwarded-For, from a trusted proxy)",
			`perIp before-auth 100/minute fixed-window 1 ip=2001:db8::/64 perUser after-auth 99/day fixed-window 2 identity="ann"`,
		},
		"GET / -H X-Forwarded-For:1.2.3.4": {"Rule: none", "Client: 192.0.2.1 (the peer; X-Forwarded-For is ignored"},
		"GET /users/7":                     {"identity=192.0.2.1 (missing, so the address)"},
		"GET /users/7 --identity monitor":  {"not charged: the identity is exempt"},
		"GET /users/7 --plan staff":        {"not charged: it is off on this plan"},
		"GET /healthz":                     {"Nothing limits this request."},
		"GET /users/7/../../healthz":       {"Rule: /healthz and /users/*", "more than one way"},
	} {
		out := run(t, "", append([]string{"explain", limits}, strings.Fields(args)...)...)
		assert.Zero(t, out.code, out.stderr)
		for _, want := range wants {
			assert.Contains(t, words(out.stdout), want)
		}
	}
	assert.Equal(t, []string{"/users/*"}, result[struct{ Rules []string }](t, "explain", limits, "POST", "/users/7").Rules)
	assert.Contains(t, run(t, "", "explain", limits, "GET", "users").stderr, "start it with a slash")
	assert.Contains(t, run(t, "", "explain", file(t, "limits.yaml", "{trustedProxies: '${LB}', default: 1/s}"), "GET", "/").stderr, "LB is not set")
	assert.Contains(t, run(t, "default: 7/hour", "explain", "/dev/stdin", "GET", "/").stdout, "7/hour", "a pipe can be read only once")
}
