package decide

import (
	"context"
	"log/slog"
	"net/netip"

	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/store"
)

// Observer is told of each policy's part in a request. Each function may be nil.
type Observer struct {
	Decision, Settlement, Threshold func(Event)
}

// Event is one policy's answer to one request, or to a change of its charge.
type Event struct {
	Check
	Origin
	// Charged says that the whole stage admitted the request, or that a store took the change.
	Charged bool
	Percent int
}

// Origin is the request that an event is about.
type Origin struct {
	Context  context.Context
	Route    string
	Addr     netip.Addr
	Identity rules.Identity
}

func (c *Client) origin() Origin { return Origin{c.Context, c.Endpoint.Label, c.Addr, c.Identity} }

// report tells the log and the observer of the latest stage.
func report(e *Engine, c *Client, d *Decision) {
	for i := d.Stage(); i < d.Len(); i++ {
		ch := d.At(i)
		p := ch.Tier.Policy
		if p.Shadow && ch.Refuses() {
			e.log.Seldom(slog.LevelInfo, p.Name, "a shadow policy would have rejected a request", slog.String("route", c.Endpoint.Label))
		}
		if e.observer.Decision != nil {
			tell(e, c, ch, d.Allows())
		}
		if len(p.Spec.NotifyAt) > 0 && d.Allows() && ch.state == admitted {
			tellThresholds(e, Event{Check: *ch, Origin: c.origin(), Charged: true})
		}
	}
}

func tell(e *Engine, c *Client, ch *Check, passed bool) {
	logbook.Notify(e.log, e.observer.Decision, Event{Check: *ch, Origin: c.origin(), Charged: passed && ch.state == admitted})
}

// tellThresholds goes by the store's answer, which only one charge can get.
// What is counted locally in an outage would cross a share on every server.
func tellThresholds(e *Engine, event Event) {
	if e.observer.Threshold == nil || event.Source != FromStore {
		return
	}
	for _, event.Percent = range event.Tier.Crossed(event.Used()-event.Cost, event.Used()) {
		logbook.Notify(e.log, e.observer.Threshold, event)
	}
}

// tellChange tells of a charge whose total has changed by delta.
func (r *Receipt) tellChange(ch *charge, op *store.Op, delta int64) {
	event := Event{Check: Check{Tier: ch.tier, Cost: delta}, Origin: *r.origin, Charged: op.Err == nil}
	if event.Charged {
		op.Outcome.Allowed = true
		event.answer(op, ch.source)
	}
	if r.engine.observer.Settlement != nil && delta != 0 {
		logbook.Notify(r.engine.log, r.engine.observer.Settlement, event)
	}
	event.Cost = op.Cost
	tellThresholds(r.engine, event)
}
