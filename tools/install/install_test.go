// Package install tests that users can install the library by following the manual.
package install

import (
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/tools/manual"
)

const repository = "github.com/ratelimit/ratelimit"

var enabled = flag.Bool("install", false, "run the tests that build programs from an empty module cache")

// shell is an environment to run commands in.
type shell []string

func (env shell) run(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", script, out)
	return strings.TrimSpace(string(out))
}

func (env shell) with(more ...string) shell { return append(append(shell{}, env...), more...) }

// block returns the first code in a language under a heading of the manual.
func block(t *testing.T, file, section, language string) string {
	page, err := manual.Read("../../" + file)
	require.NoError(t, err)
	for _, b := range page.Blocks {
		if b.Section == section && b.Language == language {
			return b.Code
		}
	}
	require.FailNow(t, "the manual lacks a block", "%s#%s: %s", file, section, language)
	return ""
}

func TestInstall(t *testing.T) {
	if !*enabled {
		t.Skip("make test-install runs this")
	}
	// A copy of the checkout as it is now, in a repository without tags.
	repo := t.TempDir()
	git := shell{"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@localhost", "GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@localhost", "GIT_CONFIG_GLOBAL=/dev/null"}
	git.run(t, "../..", fmt.Sprintf("git ls-files -zco --exclude-standard | tar -c --null -T - | tar -x -C %q", repo))
	git.run(t, repo, "git init -q -b main && git add -A && git commit -qm copy && make dist")

	// The module cache is new, and takes other people's modules from the usual one.
	others := git.run(t, repo, `echo "file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)"`)
	user := git.with("GOWORK=off", "GOFLAGS=-modcacherw", "GOMODCACHE="+t.TempDir(), "GONOSUMDB=*")
	fromProxy := user.with("GOPROXY=file://" + repo + "/dist," + others)
	fromGit := user.with("GOPROXY="+others, "GOPRIVATE="+repository,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repo+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+repository)

	for name, env := range map[string]shell{"from the file proxy": fromProxy, "from git": fromGit} {
		t.Run(name, func(t *testing.T) {
			t.Run("README", func(t *testing.T) { testProgram(t, env, "README.md", "ratelimit", "labstack") })
			for section, absent := range map[string]string{"gin": "labstack", "echo": "gin-gonic", "echo-v5": "gin-gonic|echo/v4", "nethttp": "gin-gonic|labstack"} {
				t.Run(section, func(t *testing.T) { testProgram(t, env, "docs/en/getting-started.md", section, absent) })
			}
			t.Run("grpc", func(t *testing.T) {
				assert.NotRegexp(t, "gin-gonic|labstack|go-redis|pgx", env.run(t, build(t, env, "docs/en/grpc.md", "grpc", "localhost:0"), "go list -deps"))
			})
			t.Run("command", func(t *testing.T) {
				dir := t.TempDir()
				install := block(t, "docs/en/command.md", "the-command", "sh")
				assert.Contains(t, env.with("GOBIN="+dir).run(t, dir, install+"echo 'default: 1/s' >limits.yaml; ./ratelimit check limits.yaml"), "limits.yaml: ok")
			})
		})
	}

	t.Run("after a release", func(t *testing.T) {
		git.run(t, repo, "make release VERSION=v0.1.0 && go vet ./gin")
		for _, module := range []string{"gin", "echo", "echo/echo5", "nethttp", "grpc", "legacy", "core/prommetrics", "core/otelmetrics"} {
			script := fmt.Sprintf("go mod init app; go get %[1]s/%s@v0.1.0; go list -m %[1]s/core", repository, module)
			assert.Contains(t, fromGit.run(t, t.TempDir(), script), repository+"/core v0.1.0")
		}
	})
}

// build follows a section of the manual, for another address, and returns the program's directory.
func build(t *testing.T, env shell, file, section, addr string) (dir string) {
	dir = t.TempDir()
	source := strings.Replace(block(t, file, section, "go"), "localhost:8080", addr, 1)
	require.Contains(t, source, addr)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(source), 0o600))
	env.run(t, dir, "go mod init app\n"+block(t, file, section, "sh")+"go mod tidy; go build")
	return dir
}

// testProgram follows a section of the manual, on a free port, until it sees the 429.
func testProgram(t *testing.T, env shell, file, section, absent string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	addr := listener.Addr().String()
	dir := build(t, env, file, section, addr)
	assert.NotRegexp(t, absent+"|go-redis|pgx|google.golang.org/grpc", env.run(t, dir, "go list -deps"))

	require.NoError(t, listener.Close())
	server := exec.Command(filepath.Join(dir, "app"))
	require.NoError(t, server.Start())
	defer func() { _ = server.Process.Kill(); _ = server.Wait() }()
	status := func() int {
		res, err := http.Get("http://" + addr)
		if err != nil {
			return 0
		}
		defer res.Body.Close()
		return res.StatusCode
	}
	require.Eventually(t, func() bool { return status() == http.StatusOK }, 30*time.Second, 20*time.Millisecond)
	for range 99 {
		require.Equal(t, http.StatusOK, status())
	}
	assert.Equal(t, http.StatusTooManyRequests, status())
}
