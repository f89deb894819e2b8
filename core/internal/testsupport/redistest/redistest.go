// Package redistest runs real Redis servers on loopback for tests. REDIS_SERVER
// names the program; the default is redis-server.
package redistest

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// Server is one process, which ends with its test.
type Server struct {
	Addr, Port string
	// Admin is a client for the test's own commands.
	Admin *redis.Client

	t    testing.TB
	args []string
	cmd  *exec.Cmd
}

// Start runs a server with these lines of configuration.
func Start(t testing.TB, config ...string) *Server {
	t.Helper()
	return launch(t, config)
}

func launch(t testing.TB, config []string, flags ...string) *Server {
	program := cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server")
	if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") == "" {
		t.Skipf("%s is missing; make test installs it", program)
	}
	s, dir := &Server{t: t, Port: FreePort(t)}, t.TempDir()
	s.Addr = "127.0.0.1:" + s.Port
	file := filepath.Join(dir, "redis.conf")
	config = append([]string{"bind 127.0.0.1", "port " + s.Port, `save ""`, fmt.Sprintf("dir %q", dir)}, config...)
	require.NoError(t, os.WriteFile(file, []byte(strings.Join(config, "\n")+"\n"), 0o600))
	s.args = append([]string{program, file}, flags...)
	s.Admin = redis.NewClient(&redis.Options{Addr: s.Addr})
	t.Cleanup(func() {
		s.Kill()
		require.NoError(t, s.Admin.Close())
	})
	s.Restart()
	return s
}

// FreePort returns a port below those that the system gives to outgoing
// connections, so that none takes it while its server is down. The port 10,000
// above it, a Cluster's bus, is free too.
//
// The test holds the UDP port of the same number, so that no other test, in any process, takes
// the port of a server that is down.
func FreePort(t testing.TB) string {
	free := func(port int) bool {
		l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		return err == nil && l.Close() == nil
	}
	for range 100 {
		port := 12_000 + rand.IntN(10_000)
		reserved, err := net.ListenPacket("udp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			continue
		}
		t.Cleanup(func() { require.NoError(t, reserved.Close()) })
		if free(port) && free(port+10_000) {
			return fmt.Sprint(port)
		}
	}
	require.FailNow(t, "no free port")
	return ""
}

// URL returns the server's address for a store.
func (s *Server) URL() string { return "redis://" + s.Addr }

// Restart starts the server again on the same port, with only what it has saved.
func (s *Server) Restart() {
	s.Kill()
	s.cmd = exec.Command(s.args[0], s.args[1:]...)
	require.NoError(s.t, s.cmd.Start())
	Await(s.t, "the server to listen", func() bool {
		conn, err := net.Dial("tcp", s.Addr)
		return err == nil && conn.Close() == nil
	})
}

// Kill ends the server without warning.
func (s *Server) Kill() {
	if s.cmd != nil && s.cmd.Process != nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait() // it reports the signal
	}
	s.cmd = nil
}

// Pause freezes the server; its connections stay open.
func (s *Server) Pause() { require.NoError(s.t, s.cmd.Process.Signal(syscall.SIGSTOP)) }

// Resume undoes Pause.
func (s *Server) Resume() { require.NoError(s.t, s.cmd.Process.Signal(syscall.SIGCONT)) }

// Do runs a command that must succeed, and returns its reply as text.
func (s *Server) Do(command string) string {
	s.t.Helper()
	var args []any
	for word := range strings.FieldsSeq(command) {
		args = append(args, word)
	}
	reply, err := s.Admin.Do(context.Background(), args...).Result()
	require.NoError(s.t, err, command)
	return fmt.Sprint(reply)
}

// Keys returns all the server's keys.
func (s *Server) Keys() []string {
	keys, err := s.Admin.Keys(context.Background(), "*").Result()
	require.NoError(s.t, err)
	return keys
}

// Calls returns how often the server has run a command, also from a script.
func (s *Server) Calls(commands ...string) (sum int) {
	all := s.Do("info commandstats")
	for _, command := range commands {
		var calls int
		_, stats, _ := strings.Cut(all, "cmdstat_"+command+":")
		_, _ = fmt.Sscanf(stats, "calls=%d", &calls) // none yet
		sum += calls
	}
	return sum
}

// ScriptCalls returns how many scripts the server has been asked to run.
func (s *Server) ScriptCalls() int { return s.Calls("eval", "evalsha") }

// Await polls until something has happened.
func Await(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !happened(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}
