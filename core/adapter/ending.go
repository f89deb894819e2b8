package adapter

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/felixge/httpsnoop"

	"github.com/ratelimit/ratelimit/core/internal/decide"
	"github.com/ratelimit/ratelimit/core/internal/rules"
)

// StatusUnknown is for Ending.End when the final status cannot be told. Every
// charge then stands.
const StatusUnknown = 0

// Ending is what a stage has left to do once the handler has run.
type Ending struct {
	engine  *decide.Engine
	state   handle
	receipt *decide.Receipt
	// client has the context that the stage got: later middleware may cancel its own.
	client  decide.Client
	awaited *rules.RouteLimits

	status   int
	hijacked bool
	ended    atomic.Bool
}

// End reports the final status, 500 for a panic. An adapter must call it when
// the handler returns; after StatusUnknown it may call again with the real one.
func (e *Ending) End(status int) {
	defer e.receipt.Release()
	if status == StatusUnknown || e.ended.Swap(true) {
		return
	}
	if _, identified := e.state.open(false); e.awaited != nil && !identified && succeeded(e.client.HTTP, status) {
		logEach(e.engine, slog.LevelWarn, e.awaited.SafetyNets, "a route succeeded without the after-auth middleware, so this policy of its rule "+
			"counts by address and in this process only; mount the middleware on the route, or use key: ip")
		decide.ChargeSafetyNets(e.engine, &e.client, e.awaited.SafetyNets, status)
	}
	// A client that hangs up before the verdict must not get its guess for free.
	if !e.hijacked && status != http.StatusSwitchingProtocols && !errors.Is(e.client.Context.Err(), context.Canceled) {
		e.receipt.RefundByStatus(status)
	}
}

// succeeded tells a handler's answer from authentication's. A redirect is how a
// form succeeds, but also how a page sends a stranger to log in.
func succeeded(r *http.Request, status int) bool {
	redirected := status == http.StatusFound || status == http.StatusSeeOther
	return status/100 == 2 || status == http.StatusNotModified || status == http.StatusSwitchingProtocols ||
		redirected && r.Method != http.MethodGet && r.Method != http.MethodHead
}

// Watch returns a writer with the same abilities as w that notes the status and
// a hijack, or w itself if nothing hangs on them.
func (e *Ending) Watch(w http.ResponseWriter) http.ResponseWriter {
	if !e.receipt.NeedsStatus() && (e.awaited == nil || len(e.awaited.SafetyNets) == 0) {
		return w
	}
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
