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

const (
	gin   = "github.com/gin-gonic/gin"
	echo4 = "github.com/labstack/echo/v4"
	echo5 = "github.com/labstack/echo/v5"
	grpc  = "google.golang.org/grpc"

	versionOf = "go list -m -f '{{.Version}}' "
)

const (
	lastRelease = "7afb7cad0e3e8a0fa40cbf33bd036053c301cc88"

	onPostgres = `package main

import (
	"` + repository + `/core"
	"` + repository + `/core/pgstore"
	ratelimit "` + repository + `/nethttp"
)

func main() {
	engine, _ := core.New(core.Config{Store: pgstore.Store{}, Default: core.Use("1/second")})
	ratelimit.HTTP(engine)
}
`
)

// program is a section of the manual, the framework that it installs, and the packages that it must not compile.
type program struct{ file, section, framework, absent string }

var programs = []program{
	{"README.md", "ratelimit", gin, "labstack|" + grpc},
	{"docs/en/getting-started.md", "gin", gin, "labstack|" + grpc},
	{"docs/en/getting-started.md", "echo", echo4, "gin-gonic|" + grpc},
	{"docs/en/getting-started.md", "echo-v5", echo5, "gin-gonic|echo/v4|" + grpc},
	{"docs/en/getting-started.md", "nethttp", "", "gin-gonic|labstack|" + grpc},
	{"docs/en/grpc.md", "grpc", grpc, "gin-gonic|labstack"},
}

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
	// A copy of the checkout as it is now, on top of its history, in a repository without tags.
	repo := t.TempDir()
	git := shell{"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@localhost", "GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@localhost", "GIT_CONFIG_GLOBAL=/dev/null"}
	git.run(t, "../..", fmt.Sprintf("git init -q -b main %[1]q; git -C %[1]q fetch -q --no-tags \"$PWD\" HEAD; git -C %[1]q reset -q FETCH_HEAD", repo))
	git.run(t, "../..", fmt.Sprintf("git ls-files -zco --exclude-standard | tar -c --null -T - | tar -x -C %q", repo))
	git.run(t, repo, "git add -A && git commit -q --allow-empty -m copy && make dist")

	// The module cache is new, and takes other people's modules from the usual one.
	others := git.run(t, repo, `echo "file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)"`)
	newest := newestVersions(t, git)
	user := git.with("GOWORK=off", "GOFLAGS=-modcacherw", "GOMODCACHE="+t.TempDir(), "GONOSUMDB=*")
	fromProxy := user.with("GOPROXY=file://" + repo + "/dist," + others)
	fromGit := user.with("GOPROXY="+others, "GOPRIVATE="+repository,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repo+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+repository)

	for name, env := range map[string]shell{"from the file proxy": fromProxy, "from git": fromGit} {
		t.Run(name, func(t *testing.T) {
			for _, p := range programs {
				t.Run(p.file+"#"+p.section, func(t *testing.T) {
					addr := freeAddress(t)
					dir := p.build(t, env, addr)
					assert.NotRegexp(t, p.absent+"|go-redis|pgx", env.run(t, dir, "go list -deps"))
					if p.framework != "" {
						assert.Equal(t, newest[p.framework], env.run(t, dir, versionOf+p.framework), "a new project gets the newest")
					}
					if p.framework != grpc {
						seeRejection(t, dir, addr)
					}
				})
			}
			t.Run("command", func(t *testing.T) {
				dir := t.TempDir()
				install := block(t, "docs/en/command.md", "the-command", "sh")
				assert.Contains(t, env.with("GOBIN="+dir).run(t, dir, install+"echo 'default: 1/s' >limits.yaml; ./ratelimit check limits.yaml"), "limits.yaml: ok")
			})
		})
	}

	t.Run("an application keeps its versions", func(t *testing.T) {
		for module, framework := range map[string]string{"gin": gin + "@v1.9.1", "echo": echo4 + "@v4.11.1", "echo/echo5": echo5 + "@v5.0.0", "grpc": grpc + "@v1.64.1"} {
			name, version, _ := strings.Cut(framework, "@")
			script := fmt.Sprintf("{ go mod init app; go get %s; go get %[2]s/core@latest %[2]s/%s@latest; } 2>/dev/null; ", framework, repository, module)
			assert.Equal(t, version, fromProxy.run(t, t.TempDir(), script+versionOf+name))
		}
	})

	t.Run("an application keeps its other modules", func(t *testing.T) {
		const modules = "github.com/jackc/pgx/v5 golang.org/x/crypto golang.org/x/net golang.org/x/sync golang.org/x/sys golang.org/x/term golang.org/x/text"
		dir := t.TempDir()
		fromProxy.run(t, dir, "go mod init app; go get github.com/jackc/pgx/v5@v5.7.1 golang.org/x/net@v0.35.0 golang.org/x/sys@v0.37.0")
		before := fromProxy.run(t, dir, "go list -m "+modules)
		fromProxy.run(t, dir, block(t, "docs/en/getting-started.md", "nethttp", "sh"))
		assert.Equal(t, before, fromProxy.run(t, dir, "go list -m "+modules))
	})

	t.Run("an application on PostgreSQL upgrades from the last release", func(t *testing.T) {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(onPostgres), 0o600))
		fromGit.run(t, dir, fmt.Sprintf("go mod init app; go get %[1]s/core@%[2]s %[1]s/nethttp@%[2]s; go mod tidy; go build", repository, lastRelease))

		fromGit.run(t, dir, block(t, "CHANGELOG.md", "upgrading", "sh")+"go build")
		assert.Equal(t, repository+"/core/pgstore", fromGit.run(t, dir, "go list -f '{{.Module.Path}}' "+repository+"/core/pgstore"))
	})

	t.Run("after a release", func(t *testing.T) {
		git.run(t, repo, "make release VERSION=v0.1.0 && go vet ./gin")
		for _, module := range []string{"gin", "echo", "echo/echo5", "nethttp", "grpc", "legacy", "core/pgstore", "core/prommetrics", "core/otelmetrics"} {
			script := fmt.Sprintf("go mod init app; go get %[1]s/%s@v0.1.0; go list -m %[1]s/core", repository, module)
			assert.Contains(t, fromGit.run(t, t.TempDir(), script), repository+"/core v0.1.0")
		}
		dir := t.TempDir()
		built := fromGit.with("GOBIN="+dir).run(t, dir, "go install "+repository+"/core/cmd/ratelimit@v0.1.0; go version -m ratelimit")
		assert.Contains(t, built, repository+"/core\tv0.1.0")
	})
}

// newestVersions asks the usual proxy. It also puts those versions into the usual module cache,
// which as a proxy knows of no others.
func newestVersions(t *testing.T, env shell) map[string]string {
	newest := map[string]string{}
	for _, framework := range []string{gin, echo4, echo5, grpc} {
		script := fmt.Sprintf("go mod download %[1]s@latest; %s%[1]s@latest", framework, versionOf)
		newest[framework] = env.with("GOWORK=off").run(t, t.TempDir(), script)
	}
	return newest
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	return listener.Addr().String()
}

// build follows the manual, for another address, and returns the program's directory.
func (p program) build(t *testing.T, env shell, addr string) (dir string) {
	dir = t.TempDir()
	source := strings.Replace(block(t, p.file, p.section, "go"), "localhost:8080", addr, 1)
	require.Contains(t, source, addr)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(source), 0o600))
	env.run(t, dir, "go mod init app\n"+block(t, p.file, p.section, "sh")+"go mod tidy; go build")
	return dir
}

// seeRejection runs a program until it has answered 429.
func seeRejection(t *testing.T, dir, addr string) {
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
