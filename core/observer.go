package core

import (
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/keyhash"
)

// Observer is told what the engine does. A nil function costs nothing. The
// others run inside requests, concurrently, so they should be quick; a panic in
// one is logged and goes no further.
type Observer struct {
	// Decision is called for each policy that a request or Take was checked against.
	Decision func(Event)
	// StoreCall is called with the duration of each call to the store.
	StoreCall func(time.Duration)
	// StoreState is called with the cause when the store goes down, and with nil
	// when it is back.
	StoreState func(error)
}

// Event is one policy's answer to one request.
type Event struct {
	Quota
	// Route is the endpoint, "unmatched", or for Take empty. Like the policy's
	// names it comes from a set that no client can add to.
	Route string
	// Config is the policy as it was configured. Do not change it.
	Config *Policy
	// Counter tells one client's counter from all others, within this process.
	// It and Cost are zero if no store counted the request.
	Counter uint64
	Cost    int64
	// Charged says that the units were spent: the whole stage admitted the request.
	Charged bool
	// Local says that the count was in this process, as the store could not take it.
	Local bool
	// IP and Identity are the client's, where a policy needed them. They do not
	// belong in a metric's labels.
	IP       netip.Addr
	Identity string
}

// report tells the log and the observer of the latest stage.
func (f *flow) report(c *call) {
	d, e := &f.decision, f.engine
	for i := d.stage; i < d.len(); i++ {
		ch := d.at(i)
		if p := ch.tier.policy; p.shadow && ch.refuses() {
			e.log.seldom(slog.LevelInfo, "shadow", p.name, "ratelimit: a shadow policy would have rejected a request", slog.String("route", f.endpoint.label))
		}
		if e.observer.Decision != nil {
			notify(e, e.observer.Decision, f.event(i, c))
		}
	}
}

func (f *flow) event(check int, c *call) Event {
	ch := f.decision.at(check)
	event := Event{
		Quota:    ch.quota(),
		Route:    f.endpoint.label,
		Config:   &ch.tier.policy.spec,
		Charged:  ch.state == admitted && f.decision.allows(),
		Local:    ch.source == fromLocal,
		IP:       f.address.Addr,
		Identity: f.identity.ID,
	}
	if i := slices.Index(c.checks, check); i >= 0 {
		op := &c.ops[i]
		event.Counter, event.Cost = keyhash.Of(op.Counter, op.Key), op.Cost
	}
	return event
}

func notify[T any](e *Engine, observe func(T), value T) {
	if observe == nil {
		return
	}
	defer func() {
		if cause := recover(); cause != nil {
			e.log.seldom(slog.LevelError, "observer", "", "ratelimit: the observer panicked", slog.String("cause", fmt.Sprint(cause)))
		}
	}()
	observe(value)
}
