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
	if !e.NeedsStatus() && !e.HoldsSlots() {
		return w
	}
	w = showHijacker(w)
	hijack := func(next httpsnoop.HijackFunc) httpsnoop.HijackFunc {
		return func() (net.Conn, *bufio.ReadWriter, error) { return Hijack(e, next) }
	}
	if !e.NeedsStatus() {
		if _, can := w.(http.Hijacker); !can {
			return w
		}
		return httpsnoop.Wrap(w, httpsnoop.Hooks{Hijack: hijack})
	}
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(code int) {
				e.Headed(code)
				next(code)
			}
		},
		Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(b []byte) (int, error) {
				e.Writing(http.StatusOK, b)
				return next(b)
			}
		},
		WriteString: func(next httpsnoop.WriteStringFunc) httpsnoop.WriteStringFunc {
			return func(s string) (int, error) {
				e.WritingString(http.StatusOK, s)
				return next(s)
			}
		},
		ReadFrom: func(next httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(r io.Reader) (int64, error) {
				return next(e.Copying(r))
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

// showHijacker lets Watch see a hijack that an http.ResponseController would make through
// Unwrap, past a writer that has no Hijack of its own.
func showHijacker(w http.ResponseWriter) http.ResponseWriter {
	if _, has := w.(http.Hijacker); has || !unwrapsToHijacker(w) {
		return w
	}
	return controlled{w}
}

func unwrapsToHijacker(w http.ResponseWriter) bool {
	for {
		switch inner := w.(type) {
		case http.Hijacker:
			return true
		case interface{ Unwrap() http.ResponseWriter }:
			w = inner.Unwrap()
		default:
			return false
		}
	}
}

// controlled has as methods what a ResponseController can do with a writer.
type controlled struct{ http.ResponseWriter }

func (c controlled) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(c.ResponseWriter).Hijack()
}

func (c controlled) FlushError() error { return http.NewResponseController(c.ResponseWriter).Flush() }

func (c controlled) Flush() { _ = c.FlushError() } // a Flusher has no way to fail

func (c controlled) Unwrap() http.ResponseWriter { return c.ResponseWriter }

// Hijack calls a writer's Hijack, for an adapter that cannot use Watch. The
// request's slots are then held until the connection is closed too.
func Hijack(e *adapter.Ending, hijack func() (net.Conn, *bufio.ReadWriter, error)) (net.Conn, *bufio.ReadWriter, error) {
	closed := e.TakeOver()
	conn, buffer, err := hijack()
	if err != nil || !e.HoldsSlots() {
		closed()
		return conn, buffer, err
	}
	watched := &watchedConn{conn, closed}
	if half, ok := conn.(halfCloser); ok {
		return halfClosableConn{watched, half}, buffer, nil
	}
	return watched, buffer, nil
}

// halfCloser is a connection that can end its sending and go on reading. A ReverseProxy
// looks for that on both ends of an upgraded connection, so a wrapper must not hide it.
type halfCloser interface{ CloseWrite() error }

type halfClosableConn struct {
	*watchedConn
	halfCloser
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
