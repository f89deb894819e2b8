package decide

import (
	"log/slog"
	"net/netip"

	"github.com/ratelimit/ratelimit/core/internal/keyhash"
	"github.com/ratelimit/ratelimit/core/internal/logbook"
)

// Event is one policy's answer to one request.
type Event struct {
	Check
	Route    string
	Addr     netip.Addr
	Identity string
	// Hash tells one client's counter from all others, within this process. It and
	// Cost are zero for an own limiter.
	Hash uint64
	Cost int64
	// Charged says that the whole stage admitted the request.
	Charged bool
}

// report tells the log and the observer of the latest stage.
func report(e *Engine, c *Client, call *call, d *Decision) {
	for i := d.Stage(); i < d.Len(); i++ {
		ch := d.At(i)
		if p := ch.Tier.Policy; p.Shadow && ch.Refuses() {
			e.log.Seldom(slog.LevelInfo, p.Name, "a shadow policy would have rejected a request", slog.String("route", c.Endpoint.Label))
		}
		switch n := i - d.Stage(); {
		case e.observe == nil:
		case n < len(call.ops):
			tell(e, c, ch, keyhash.Of(call.ops[n].Counter, call.ops[n].Key), call.ops[n].Cost, d.Allows())
		default:
			tell(e, c, ch, 0, 0, d.Allows())
		}
	}
}

func tell(e *Engine, c *Client, ch *Check, hash uint64, cost int64, passed bool) {
	logbook.Notify(e.log, e.observe, Event{
		Check: *ch, Route: c.Endpoint.Label, Addr: c.Addr, Identity: c.Identity.ID,
		Hash: hash, Cost: cost, Charged: passed && ch.state == admitted,
	})
}
