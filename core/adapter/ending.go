package adapter

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// StatusUnknown is for Ending.End when the final status cannot be told. Every
// charge then stands.
const StatusUnknown = 0

// lateStatus is how long charges stay open for a status that was not known when
// the handler returned.
const lateStatus = time.Second

// Ending is what a stage has left to do once the handler has run: refund by the
// status, charge the safety nets, and free the slots. Statuses are those of HTTP.
type Ending struct {
	// ctx is the one that the stage got: later middleware may cancel its own.
	ctx     context.Context
	receipt *decide.Receipt
	nets    *safetyNets
	// needsStatus says that a refund or a safety net hangs on the status.
	needsStatus bool

	// sent is the status that has gone out, and delivered says that the client was still there.
	sent      int
	delivered bool
	// awaited says that the handler has returned to a client that was still there, and has
	// left the status to middleware further out.
	awaited bool
	// takenOver says that the handler has taken the connection, and so sends no status that we see.
	takenOver bool

	// slotHolders counts the handler and each connection that it has taken over.
	slotHolders atomic.Int32
	// End may be called twice. These say that it has been, and that it had a status.
	returned, hasStatus atomic.Bool
}

// NeedsStatus reports whether End looks at its argument.
func (e *Ending) NeedsStatus() bool { return e.needsStatus }

// HoldsSlots reports whether the request has taken a concurrency slot.
func (e *Ending) HoldsSlots() bool { return e.receipt.Holds(decide.Slots) }

// Sent notes a status as it goes out. Only the first final one counts.
func (e *Ending) Sent(status int) {
	final := status >= http.StatusOK || status == http.StatusSwitchingProtocols
	if e.sent == 0 && final {
		e.sent = status
		e.delivered = e.ctx.Err() == nil
		if e.awaited {
			e.End(status)
		}
	}
}

// HasSent reports whether Sent has noted a status.
func (e *Ending) HasSent() bool { return e.sent != 0 }

// Status returns the status that Sent has noted: 200 if there was none.
func (e *Ending) Status() int {
	if e.sent == 0 {
		return http.StatusOK
	}
	return e.sent
}

// TakeOver notes that the handler takes the connection. The request then gets no
// refund, and its slots are held until closed is called too.
func (e *Ending) TakeOver() (closed func()) {
	e.takenOver = true
	e.slotHolders.Add(1)
	return sync.OnceFunc(func() {
		if e.dropSlotHolder() {
			e.receipt.Release(decide.Slots)
		}
	})
}

func (e *Ending) dropSlotHolder() (wasLast bool) { return e.slotHolders.Add(-1) == 0 }

// End reports the final status, 500 for a panic. An adapter must call it when
// the handler returns; after StatusUnknown it may call again with the real one.
func (e *Ending) End(status int) {
	// The refund comes first, so that a request which waits for a slot finds it done.
	defer e.release(status)
	// Middleware further out may cancel its context before it sends the status, so ask now.
	hungUp := !e.awaited && errors.Is(e.ctx.Err(), context.Canceled)
	if status == StatusUnknown {
		e.awaited = !hungUp && !e.takenOver
		return
	}
	if !e.needsStatus || e.hasStatus.Swap(true) {
		return
	}
	if e.nets != nil {
		e.nets.charge(status)
	}
	if hungUp {
		if !e.delivered {
			return // a client that hangs up before the verdict must not get its guess for free
		}
		status = e.sent
	}
	if !e.takenOver && status != http.StatusSwitchingProtocols {
		e.receipt.RefundByStatus(e.ctx, status)
	}
}

func (e *Ending) release(status int) {
	kinds := decide.Callbacks
	justReturned := !e.returned.Swap(true)
	if justReturned && e.dropSlotHolder() {
		kinds |= decide.Slots
	}
	statusMayFollow := status == StatusUnknown && !e.takenOver
	if statusMayFollow && e.receipt.Holds(decide.OpenCharges) {
		time.AfterFunc(lateStatus, func() { e.receipt.Release(decide.OpenCharges) })
	} else {
		kinds |= decide.OpenCharges
	}
	e.receipt.Release(kinds)
}

// safetyNets is what a request is charged if it succeeds without the after-auth middleware.
type safetyNets struct {
	state    *state
	req      decide.Request
	bindings []rules.Binding
}

func (n *safetyNets) charge(status int) {
	if n.state.reachedAuth.Load() || !succeeded(n.req.Message.Method(), status) {
		return
	}
	logEach(n.state.engine, slog.LevelWarn, n.bindings, "a route succeeded without the after-auth middleware, so this policy of its rule "+
		"counts by address and in this process only; mount the middleware on the route, or use key: ip")
	n.state.engine.ChargeSafetyNets(&n.req, n.bindings, status)
}

// succeeded tells a handler's answer from authentication's.
func succeeded(method string, status int) bool {
	switch status {
	case http.StatusNotModified, http.StatusSwitchingProtocols:
		return true
	case http.StatusFound, http.StatusSeeOther:
		// A redirect is how a form succeeds, but also how a page sends a stranger to log in.
		return method != http.MethodGet && method != http.MethodHead
	default:
		return status/100 == 2
	}
}
