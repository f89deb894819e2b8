package adapter

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync"

	"github.com/felixge/httpsnoop"

	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
)

// Watch returns a writer with the same abilities as w that notes the status and
// a hijack, or w itself if nothing hangs on them.
func (e *Ending) Watch(w http.ResponseWriter) http.ResponseWriter {
	hijack := func(next httpsnoop.HijackFunc) httpsnoop.HijackFunc {
		return func() (net.Conn, *bufio.ReadWriter, error) { return e.Hijack(next) }
	}
	if !e.NeedsStatus() {
		if _, can := w.(http.Hijacker); !can || !e.receipt.Holds(decide.Slots) {
			return w
		}
		return httpsnoop.Wrap(w, httpsnoop.Hooks{Hijack: hijack})
	}
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(code int) { e.Sent(code); next(code) }
		},
		Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(b []byte) (int, error) { e.Sent(http.StatusOK); return next(b) }
		},
		WriteString: func(next httpsnoop.WriteStringFunc) httpsnoop.WriteStringFunc {
			return func(s string) (int, error) { e.Sent(http.StatusOK); return next(s) }
		},
		ReadFrom: func(next httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(r io.Reader) (int64, error) { e.Sent(http.StatusOK); return next(r) }
		},
		Flush: func(next httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() { e.Sent(http.StatusOK); next() }
		},
		FlushError: func(next httpsnoop.FlushErrorFunc) httpsnoop.FlushErrorFunc {
			return func() error { e.Sent(http.StatusOK); return next() }
		},
		Hijack: hijack,
	})
}

// Sent notes a status as it goes out, for an adapter that cannot use Watch.
func (e *Ending) Sent(code int) {
	if e.status == 0 && (code >= http.StatusOK || code == http.StatusSwitchingProtocols) {
		e.status, e.delivered = code, e.ctx.Err() == nil
	}
}

// Status returns the status sent through Watch: 200 if there was none.
func (e *Ending) Status() int {
	if e.status == 0 {
		return http.StatusOK
	}
	return e.status
}

// Hijack calls a writer's Hijack, for an adapter that cannot use Watch. The
// request's slots are then held until the connection is closed too.
func (e *Ending) Hijack(hijack func() (net.Conn, *bufio.ReadWriter, error)) (net.Conn, *bufio.ReadWriter, error) {
	e.hijacked = true
	conn, buffer, err := hijack()
	if err != nil || !e.receipt.Holds(decide.Slots) {
		return conn, buffer, err
	}
	e.connections.Add(1)
	return &watchedConn{conn, sync.OnceFunc(func() {
		if e.connections.Add(-1) < 0 {
			e.receipt.Release(decide.Slots)
		}
	})}, buffer, nil
}

type watchedConn struct {
	net.Conn
	closed func()
}

func (c *watchedConn) Close() error {
	defer c.closed()
	return c.Conn.Close()
}

// NetConn returns the connection itself, as that of crypto/tls does.
func (c *watchedConn) NetConn() net.Conn { return c.Conn }
