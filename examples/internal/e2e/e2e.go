// Package e2e starts the examples as processes and talks to them over loopback.
package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
)

// Build compiles a main package, with the race detector if the test has it, and
// returns the program's path.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "program")
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	build := exec.Command("go", "build", fmt.Sprint("-race=", race), "-buildvcs=false", "-ldflags=-w", "-o", program, pkg)
	build.Env = append(os.Environ(), "GOWORK=") // the command is a module of its own, which only the workspace has
	out, err := build.CombinedOutput()
	require.NoError(t, err, string(out))
	return program
}

// Start runs an example on a free port until the test ends, and returns its URL.
func Start(t testing.TB, program string, args ...string) string {
	t.Helper()
	url, _ := Launch(t, program, args...)
	return url
}

// Command is exec.Command without the second that the race detector adds at exit.
func Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	return cmd
}

// Launch is Start with a function that does kill -9.
func Launch(t testing.TB, program string, args ...string) (url string, kill func()) {
	t.Helper()
	url, _, kill = launch(t, program, args)
	return url, kill
}

// StartWithLink is Start that also returns the first link in the hint with this path.
func StartWithLink(t testing.TB, path, program string, args ...string) (url, link string) {
	t.Helper()
	url, hint, _ := launch(t, program, args)
	for !strings.HasPrefix(link, url+path) {
		line, err := hint.ReadString('\n')
		require.NoError(t, err)
		link = strings.TrimSpace(line)
	}
	return url, link
}

func launch(t testing.TB, program string, args []string) (url string, hint *bufio.Reader, kill func()) {
	t.Helper()
	cmd := Command(program, append(args, "-addr", "127.0.0.1:0")...)
	cmd.Stderr = t.Output()
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		client.CloseIdleConnections()
		if cmd.ProcessState == nil {
			assert.NoError(t, cmd.Process.Signal(os.Interrupt))
			assert.NoError(t, cmd.Wait())
		}
	})
	hint = bufio.NewReader(stdout)
	line, err := hint.ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(strings.TrimPrefix(line, "Listening on")), hint, func() {
		require.NoError(t, cmd.Process.Kill())
		require.Error(t, cmd.Wait())
	}
}

// File writes a file that lasts as long as the test, and returns its path.
func File(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Response is a response with its body read.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

var client = &http.Client{Timeout: time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: 64}}

// HangUp closes the connections that Send has kept open.
func HangUp() { client.CloseIdleConnections() }

// Send makes a request, with body as a form and headers as "Name: value". It is
// safe to call from any goroutine.
func Send(t testing.TB, method, url, body string, headers ...string) Response {
	r, err := http.NewRequest(method, url, strings.NewReader(body))
	if !assert.NoError(t, err) {
		return Response{}
	}
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	res, err := client.Do(r)
	if !assert.NoError(t, err) {
		return Response{}
	}
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	assert.NoError(t, err)
	return Response{res.StatusCode, res.Header, string(text)}
}

// Get is Send for a GET.
func Get(t testing.TB, url string, headers ...string) Response {
	return Send(t, http.MethodGet, url, "", headers...)
}

// Statuses sends n requests one after another.
func Statuses(n int, send func() Response) (statuses []int) {
	for range n {
		statuses = append(statuses, send().Status)
	}
	return statuses
}

// Parallel sends n requests at once, and groups the responses by status.
func Parallel(n int, send func(i int) Response) map[int][]Response {
	var mu sync.Mutex
	var wg sync.WaitGroup
	responses := map[int][]Response{}
	for i := range n {
		wg.Go(func() {
			res := send(i)
			mu.Lock()
			defer mu.Unlock()
			responses[res.Status] = append(responses[res.Status], res)
		})
	}
	wg.Wait()
	return responses
}

// Serve runs an application inside the test, on loopback, and returns its URL.
// Unlike a process, it can have a fake clock.
func Serve(t testing.TB, engine *core.Engine, build func(*core.Engine) (http.Handler, error)) string {
	t.Helper()
	handler, err := build(engine)
	require.NoError(t, err)
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}
