package pgtest

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
)

// Start runs a server until the test ends. It does not wait for the disk, which only a crash
// of the whole machine would show.
func Start(t testing.TB, config ...string) *Server {
	t.Helper()
	if _, err := Program(); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	s, err := Launch(redistest.FreePort(t), append([]string{"fsync = off"}, config...)...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// TLS returns the lines that make a server speak TLS.
func TLS(t testing.TB) []string {
	t.Helper()
	dir, err := directoryWith(map[string]string{"server.pem": string(redistest.Certificate(t, "127.0.0.1"))})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	file := filepath.Join(dir, "server.pem")
	return []string{"ssl = on", "ssl_cert_file = '" + file + "'", "ssl_key_file = '" + file + "'"}
}

const bouncerConfig = `[databases]
postgres = host=127.0.0.1 port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = md5
auth_file = users
pool_mode = transaction
server_round_robin = 1
max_client_conn = 1000
`

// StartBouncer runs PgBouncer in transaction mode in front of a server, and returns its address.
func StartBouncer(t testing.TB, s *Server, config ...string) string {
	t.Helper()
	if _, err := exec.LookPath("pgbouncer"); err != nil && os.Getenv("CI") == "" {
		t.Skip("pgbouncer is missing; make test installs it")
	}
	port := redistest.FreePort(t)
	_, serverPort, _ := strings.Cut(s.Addr, ":")
	dir, err := directoryWith(map[string]string{
		"pgbouncer.ini": fmt.Sprintf(bouncerConfig, serverPort, port) + strings.Join(config, "\n"),
		"users":         fmt.Sprintf("%q %q\n", "postgres", Password),
	})
	require.NoError(t, err)
	cmd := command(dir, "pgbouncer", "pgbouncer.ini")
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // it reports the signal
		require.NoError(t, os.RemoveAll(dir))
	})
	addr := "127.0.0.1:" + port
	redistest.Await(t, "PgBouncer to listen", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return addr
}
