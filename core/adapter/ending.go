package adapter

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/adapter/internal/rpc"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
)

// StatusUnknown is for Ending.End when the final status cannot be told. Every
// charge then stands.
const StatusUnknown = 0

// lateStatus is how long charges stay open for a status that was not known when
// the handler returned.
const lateStatus = time.Second

// Ending is what a stage has left to do once it has admitted a request. It refunds by the status
// as soon as that is known (response.go). When the handler has run, it charges the safety nets
// and frees the slots. Statuses are those of HTTP.
type Ending struct {
	// ctx is the one that the stage got: later middleware may cancel its own.
	ctx     context.Context
	receipt *decide.Receipt
	nets    *safetyNets
	// needsStatus says that a refund, a safety net or a warning hangs on the status.
	needsStatus bool

	// header is the response's, if that is HTTP's and needsStatus is set.
	header http.Header
	// deadline is the one that the client has set in a header, or the zero time.
	deadline time.Time
	// status is the one that the response has been given, or zero.
	status int
	// call is not nil if the response is that of a gRPC or Connect call, whose own status follows.
	call *rpc.Response
	// handlerHasAnswered, if not nil, reports whether a 200 is the handler's.
	handlerHasAnswered func() bool

	// awaited says that the handler has returned to a client that was still there, and has
	// left the status to middleware further out.
	awaited bool
	// takenOver says that the handler has taken the connection, and so sends no status that we see.
	takenOver bool

	// slotHolders counts the handler and each connection that it has taken over.
	slotHolders atomic.Int32
	// End may be called twice. These say that it has been, and that it had a status.
	returned, endedWithStatus atomic.Bool
	// judged says that a status has decided on the refund.
	judged atomic.Bool
}

// NeedsStatus reports whether End looks at its argument.
func (e *Ending) NeedsStatus() bool { return e.needsStatus }

// HoldsSlots reports whether the request has taken a concurrency slot.
func (e *Ending) HoldsSlots() bool { return e.receipt.Holds(decide.Slots) }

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
	if status == StatusUnknown {
		// Middleware further out may cancel its context before it sends the status, so ask now.
		e.awaited = !e.hasHungUp() && !e.takenOver
		return
	}
	if !e.needsStatus || e.endedWithStatus.Swap(true) {
		return
	}
	own := e.ownStatus(status)
	if e.nets != nil {
		e.nets.charge(cmp.Or(own, status))
	}
	e.judge(own)
	if own/100 == 2 {
		e.receipt.WarnOfUnsettled()
	}
}

// judge makes the refunds that a status has earned. Only the first call counts.
func (e *Ending) judge(status int) {
	if !e.needsStatus || e.judged.Swap(true) {
		return
	}
	sendsNoStatus := e.takenOver || status == StatusUnknown || status == http.StatusSwitchingProtocols
	// A client that hangs up before the verdict must not get its guess for free.
	if !sendsNoStatus && !e.hasHungUp() {
		e.receipt.RefundByStatus(e.ctx, status)
	}
}

// hasHungUp also holds at a deadline that the client has chosen.
func (e *Ending) hasHungUp() bool {
	if e.awaited {
		return false
	}
	pastDeadline := !e.deadline.IsZero() && !time.Now().Before(e.deadline)
	return pastDeadline || errors.Is(e.ctx.Err(), context.Canceled)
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
