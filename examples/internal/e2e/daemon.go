package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Daemon is a server of another project's, on loopback until the test ends.
type Daemon struct {
	Addr string

	t    testing.TB
	args []string
	cmd  *exec.Cmd
}

// StartDaemon runs a program with the arguments that args returns for a free port.
func StartDaemon(t testing.TB, program string, args func(port string) []string) *Daemon {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") == "" {
		t.Skipf("%s is missing; make test installs it", program)
	}
	port := freePort(t)
	d := &Daemon{t: t, Addr: "127.0.0.1:" + port}
	d.args = append([]string{program}, args(port)...)
	t.Cleanup(d.Kill)
	d.Restart()
	return d
}

// Redis runs a Redis that saves nothing.
func Redis(t testing.TB) *Daemon {
	t.Helper()
	return StartDaemon(t, "redis-server", func(port string) []string {
		return []string{"--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", t.TempDir()}
	})
}

// RedisCluster runs three primaries that never fail over.
func RedisCluster(t testing.TB) (nodes []*Daemon) {
	t.Helper()
	create := []string{"--cluster-yes", "--cluster", "create"}
	for range 3 {
		nodes = append(nodes, StartDaemon(t, "redis-server", func(port string) []string {
			return []string{"--bind", "127.0.0.1", "--port", port, "--cluster-port", freePort(t), "--cluster-enabled", "yes", "--save", "", "--dir", t.TempDir()}
		}))
		create = append(create, nodes[len(nodes)-1].Addr)
	}
	out, err := exec.Command("redis-cli", create...).CombinedOutput()
	require.NoError(t, err, string(out))
	return nodes
}

func freePort(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return port
}

// Restart starts the program again and waits until it listens.
func (d *Daemon) Restart() {
	d.Kill()
	d.cmd = exec.Command(d.args[0], d.args[1:]...)
	d.cmd.Stderr = d.t.Output()
	require.NoError(d.t, d.cmd.Start())
	require.Eventually(d.t, func() bool {
		conn, err := net.Dial("tcp", d.Addr)
		return err == nil && conn.Close() == nil
	}, 30*time.Second, 10*time.Millisecond, "%s does not listen", d.args[0])
}

// Kill ends the program without warning.
func (d *Daemon) Kill() {
	if d.cmd != nil && d.cmd.Process != nil {
		_ = d.cmd.Process.Kill()
		_ = d.cmd.Wait() // it reports the signal
	}
	d.cmd = nil
}

// Freeze stops the program for a while; its connections stay open.
func (d *Daemon) Freeze(length time.Duration) {
	require.NoError(d.t, d.cmd.Process.Signal(syscall.SIGSTOP))
	time.Sleep(length)
	require.NoError(d.t, d.cmd.Process.Signal(syscall.SIGCONT))
}

// Postgres runs an empty PostgreSQL, and returns its URL.
func Postgres(t testing.TB) (url string) {
	t.Helper()
	cmd := Command(Build(t, "github.com/ratelimit/ratelimit/core/pgstore/internal/pgtest/serve"))
	cmd.Stderr = t.Output()
	input, _ := cmd.StdinPipe() // Start would fail too
	output, _ := cmd.StdoutPipe()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = input.Close()
		_ = cmd.Wait()
	})
	_, err := fmt.Fscanln(output, &url)
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("PostgreSQL has not started; make test installs it")
	}
	require.NoError(t, err)
	return url
}
