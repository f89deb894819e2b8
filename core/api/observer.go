package api

import (
	"context"
	"net/netip"
	"time"
)

// Observer is told what the engine does. A nil function costs nothing. The
// others run inside requests, concurrently, so they should be quick; a panic in
// one is logged and goes no further.
type Observer struct {
	// Request is called once for each request that the middlewares have checked, with how it
	// ended, as the first of them returns.
	Request func(Outcome)
	// Decision is called for each policy that a request or Take was checked against.
	Decision func(Event)
	// Settlement is called when a charge changes: it is settled, refunded or cancelled.
	// Cost is the difference, below zero for what came back, and Charged says that it was
	// counted: in the store, or if Local in this process until the store is back.
	Settlement func(Event)
	// Threshold is called when a counter's settled use has reached a share in its policy's
	// NotifyAt: once in a period, on one server. After an outage it may be called from a
	// goroutine of the engine's.
	Threshold func(Event)
	// StoreCall is called with the duration of each call to the store.
	StoreCall func(time.Duration)
	// StoreState is called with the cause when the store goes down or is full, and with
	// nil when it is back. It may be called from a goroutine of the engine's.
	StoreState func(error)
}

// Event is one policy's answer to one request.
type Event struct {
	Quota
	// Route is the endpoint, "unmatched", or for Take empty. Like the policy's
	// names it comes from a set that no client can add to.
	Route string
	// Cost is the units asked for, and zero for an own limiter.
	Cost int64
	// Charged says that the units were spent: the whole stage admitted the request.
	Charged bool
	// Local is the Quota's: the count was in this process, as the store could not take it.
	Local bool
	// StartedBan says that the request has got its key banned.
	StartedBan bool
	// Percent is, for Threshold, the share that was reached.
	Percent int
	// PeriodEnd is, for Threshold, the end of the period in which the share was reached.
	PeriodEnd time.Time
	// Context is the request's. It may have ended.
	Context context.Context
	// IP, Client and Identity, which is Client.ID, do not belong in a metric's labels.
	IP       netip.Addr
	Client   Identity
	Identity string
}
