package httpadapter

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/felixge/httpsnoop"

	"github.com/ratelimit/ratelimit/core/adapter"
)

// Watch returns a writer with the same abilities as w that tells e of the status and
// of a hijack, or w itself if nothing hangs on them.
func Watch(e *adapter.Ending, w http.ResponseWriter) http.ResponseWriter {
	hijack := func(next httpsnoop.HijackFunc) httpsnoop.HijackFunc {
		return func() (net.Conn, *bufio.ReadWriter, error) { return Hijack(e, next) }
	}
	if !e.NeedsStatus() {
		if _, can := w.(http.Hijacker); !can || !e.HoldsSlots() {
			return w
		}
		return httpsnoop.Wrap(w, httpsnoop.Hooks{Hijack: hijack})
	}
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(code int) {
				e.Sent(code)
				next(code)
			}
		},
		Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(b []byte) (int, error) {
				e.Sent(http.StatusOK)
				return next(b)
			}
		},
		WriteString: func(next httpsnoop.WriteStringFunc) httpsnoop.WriteStringFunc {
			return func(s string) (int, error) {
				e.Sent(http.StatusOK)
				return next(s)
			}
		},
		ReadFrom: func(next httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(r io.Reader) (int64, error) {
				e.Sent(http.StatusOK)
				return next(r)
			}
		},
		Flush: func(next httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() {
				e.Sent(http.StatusOK)
				next()
			}
		},
		FlushError: func(next httpsnoop.FlushErrorFunc) httpsnoop.FlushErrorFunc {
			return func() error {
				e.Sent(http.StatusOK)
				return next()
			}
		},
		Hijack: hijack,
	})
}

// Hijack calls a writer's Hijack, for an adapter that cannot use Watch. The
// request's slots are then held until the connection is closed too.
func Hijack(e *adapter.Ending, hijack func() (net.Conn, *bufio.ReadWriter, error)) (net.Conn, *bufio.ReadWriter, error) {
	closed := e.TakeOver()
	conn, buffer, err := hijack()
	if err != nil || !e.HoldsSlots() {
		closed()
		return conn, buffer, err
	}
	return &watchedConn{conn, closed}, buffer, nil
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
