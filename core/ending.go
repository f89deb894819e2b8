package core

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/felixge/httpsnoop"
)

// StatusUnknown is for Ending.End when the final status cannot be told. Every
// charge then stands.
const StatusUnknown = 0

// Ending is what a stage has left to do once the handler has run.
type Ending struct {
	visit *visit
	// ctx is the one that the stage got: later middleware may cancel its own.
	ctx   context.Context
	done  []func()
	learn bool

	status          int
	hijacked, ended bool
}

// end returns the current stage's Ending, which it creates on first use.
func (f *flow) end() *Ending {
	if f.ending == nil {
		f.ending = &Ending{visit: f.visit, ctx: f.ctx}
	}
	return f.ending
}

// End reports the final status, 500 for a panic. An adapter must call it when
// the handler returns; after StatusUnknown it may call again with the real one.
func (e *Ending) End(status int) {
	e.visit.mu.Lock()
	defer e.visit.unlock()
	e.end(status)
}

func (e *Ending) end(status int) {
	if e == nil {
		return
	}
	e.visit.due, e.done = append(e.visit.due, e.done...), nil
	if status == StatusUnknown || e.ended {
		return
	}
	e.ended = true
	f := &e.visit.flow
	if e.learn && !f.identified && succeeded(f.http, status) {
		f.ending = e
		f.succeededWithoutAuth()
	}
	// A client that hangs up before the verdict must not get its guess for free.
	if !e.hijacked && status != http.StatusSwitchingProtocols && !errors.Is(e.ctx.Err(), context.Canceled) {
		f.refund(func(h *hold) bool { return h.ending == e && !h.policy.spec.Counts(status) })
	}
}

// Watch returns a writer with the same abilities as w that notes the status and
// a hijack.
func (e *Ending) Watch(w http.ResponseWriter) http.ResponseWriter {
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(code int) { e.wrote(code); next(code) }
		},
		Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(b []byte) (int, error) { e.wrote(http.StatusOK); return next(b) }
		},
		WriteString: func(next httpsnoop.WriteStringFunc) httpsnoop.WriteStringFunc {
			return func(s string) (int, error) { e.wrote(http.StatusOK); return next(s) }
		},
		ReadFrom: func(next httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(r io.Reader) (int64, error) { e.wrote(http.StatusOK); return next(r) }
		},
		Flush: func(next httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() { e.wrote(http.StatusOK); next() }
		},
		FlushError: func(next httpsnoop.FlushErrorFunc) httpsnoop.FlushErrorFunc {
			return func() error { e.wrote(http.StatusOK); return next() }
		},
		Hijack: func(next httpsnoop.HijackFunc) httpsnoop.HijackFunc {
			return func() (net.Conn, *bufio.ReadWriter, error) { e.hijacked = true; return next() }
		},
	})
}

func (e *Ending) wrote(code int) {
	if e.status == 0 && (code >= http.StatusOK || code == http.StatusSwitchingProtocols) {
		e.status = code
	}
}

// Status returns the status sent through Watch: 200 if there was none.
func (e *Ending) Status() int {
	if e.status == 0 {
		return http.StatusOK
	}
	return e.status
}
