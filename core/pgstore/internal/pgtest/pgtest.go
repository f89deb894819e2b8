// Package pgtest runs real PostgreSQL servers and PgBouncer on loopback for tests. POSTGRES
// names the program; the default is postgres, on the path or where Debian puts it.
package pgtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

// Password is that of the superuser, whose name is postgres.
const Password = "only-for-tests"

// nobody runs the servers in place of root, whom they refuse.
const nobody = 65534

// Server is one database cluster in a temporary directory.
type Server struct {
	Addr string

	program, dir string
	cmd          *exec.Cmd
	exited       chan struct{}
}

// Program returns the path of postgres.
func Program() (string, error) {
	path, err := exec.LookPath(cmp.Or(os.Getenv("POSTGRES"), "postgres"))
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres"); err != nil && os.Getenv("POSTGRES") == "" && len(debian) > 0 {
		return debian[len(debian)-1], nil
	}
	if err != nil {
		return "", fmt.Errorf("%w; make test installs it", err)
	}
	return filepath.EvalSymlinks(path)
}

// Launch runs a server on a port, with these lines of configuration.
func Launch(port string, config ...string) (s *Server, err error) {
	s = &Server{Addr: "127.0.0.1:" + port}
	if s.program, err = Program(); err != nil {
		return nil, err
	}
	if s.dir, err = directoryWith(map[string]string{"password": Password}); err != nil {
		return nil, err
	}
	initdb := command(s.dir, filepath.Join(filepath.Dir(s.program), "initdb"), "-D", "data", "-U", "postgres", "-A", "md5", "--pwfile=password", "-N", "-E", "UTF8", "--locale=C")
	if out, err := initdb.CombinedOutput(); err != nil {
		return nil, errors.Join(fmt.Errorf("initdb: %w: %s", err, out), s.Close())
	}
	config = append([]string{"listen_addresses = '127.0.0.1'", "port = " + port, "unix_socket_directories = ''", "dynamic_shared_memory_type = mmap"}, config...)
	err = os.WriteFile(filepath.Join(s.dir, "data", "postgresql.auto.conf"), []byte(strings.Join(config, "\n")+"\n"), 0o600)
	if err == nil {
		err = s.Restart()
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// directoryWith returns a new one for a server. That of a test would be closed to nobody.
func directoryWith(files map[string]string) (string, error) {
	dir, err := os.MkdirTemp("", "pgtest")
	if err != nil {
		return "", err
	}
	for name, text := range files {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.WriteFile(path, []byte(text), 0o600), giveToTheServer(path))
	}
	return dir, errors.Join(err, giveToTheServer(dir))
}

func giveToTheServer(path string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(path, nobody, nobody)
}

func command(dir, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// URLAt returns the superuser's URL at an address, which may be a proxy's.
func URLAt(addr string) string {
	return "postgres://postgres:" + Password + "@" + addr + "/postgres?sslmode=disable"
}

// URL returns the superuser's.
func (s *Server) URL() string { return URLAt(s.Addr) }

// Restart starts a server that is down, and waits until it answers.
func (s *Server) Restart() (err error) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if !s.running() { // it refuses to start while any process of a killed one is left
			if err := s.start(); err != nil {
				return err
			}
		}
		if err = ping(s.URL()); err == nil {
			return nil
		}
	}
	return err
}

func ping(url string) error {
	conn, err := pgx.Connect(context.Background(), url)
	if err != nil {
		return err
	}
	return conn.Close(context.Background())
}

func (s *Server) start() error {
	cmd := command(s.dir, s.program, "-D", "data")
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.cmd, s.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // it may report a signal
		close(exited)
	}()
	return nil
}

func (s *Server) running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return s.cmd != nil
	}
}

// Kill is kill -9 of all the server's processes. Each has a process group of its own.
func (s *Server) Kill() error {
	if err := s.cmd.Process.Signal(syscall.SIGSTOP); err != nil { // so that it starts no more
		return err
	}
	err := exec.Command("pkill", "-KILL", "-P", fmt.Sprint(s.cmd.Process.Pid)).Run()
	_ = s.cmd.Process.Kill()
	<-s.exited
	return err
}

// Close stops the server, and removes its data.
func (s *Server) Close() error {
	if s.running() {
		_ = s.cmd.Process.Signal(syscall.SIGQUIT) // at once, but with its children
		<-s.exited
	}
	return os.RemoveAll(s.dir)
}
