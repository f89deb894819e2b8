package adapter

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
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

// Ending is what a stage has left to do once the handler has run.
type Ending struct {
	// ctx is the one that the stage got: later middleware may cancel its own.
	ctx     context.Context
	receipt *decide.Receipt
	nets    *safetyNets

	// status is the one sent, and delivered says that the client was still there.
	status              int
	delivered, hijacked bool
	ended               atomic.Bool
	// connections is those that were hijacked and are open, less one once the
	// handler has returned. Below zero, the slots are free.
	connections atomic.Int32
	returned    atomic.Bool
}

// safetyNets is what a request is charged if it succeeds without the after-auth middleware.
type safetyNets struct {
	engine *decide.Engine
	state  handle
	client decide.Client
	list   []rules.Binding
}

// End reports the final status, 500 for a panic. An adapter must call it when
// the handler returns; after StatusUnknown it may call again with the real one.
func (e *Ending) End(status int) {
	parts := decide.Limiters | decide.Markers
	if !e.returned.Swap(true) && e.connections.Add(-1) < 0 {
		parts |= decide.Slots
	}
	if status == StatusUnknown && !e.hijacked && e.receipt.Holds(decide.Markers) {
		parts &^= decide.Markers
		time.AfterFunc(lateStatus, func() { e.receipt.Release(decide.Markers) })
	}
	defer e.receipt.Release(parts)
	if status == StatusUnknown || !e.NeedsStatus() || e.ended.Swap(true) {
		return
	}
	if e.nets != nil {
		e.nets.charge(status)
	}
	// A client that hangs up before the verdict must not get its guess for free.
	left := errors.Is(e.ctx.Err(), context.Canceled)
	if left && e.delivered {
		status, left = e.status, false
	}
	if !e.hijacked && status != http.StatusSwitchingProtocols && !left {
		e.receipt.RefundByStatus(status)
	}
}

// NeedsStatus reports whether End looks at its argument.
func (e *Ending) NeedsStatus() bool { return e.nets != nil || e.receipt.NeedsStatus() }

func (n *safetyNets) charge(status int) {
	if _, identified := n.state.open(false); !identified && succeeded(n.client.HTTP, status) {
		logEach(n.engine, slog.LevelWarn, n.list, "a route succeeded without the after-auth middleware, so this policy of its rule "+
			"counts by address and in this process only; mount the middleware on the route, or use key: ip")
		decide.ChargeSafetyNets(n.engine, &n.client, n.list, status)
	}
}

// succeeded tells a handler's answer from authentication's. A redirect is how a
// form succeeds, but also how a page sends a stranger to log in.
func succeeded(r *http.Request, status int) bool {
	redirected := status == http.StatusFound || status == http.StatusSeeOther
	return status/100 == 2 || status == http.StatusNotModified || status == http.StatusSwitchingProtocols ||
		redirected && r.Method != http.MethodGet && r.Method != http.MethodHead
}
