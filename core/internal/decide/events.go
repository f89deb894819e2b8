package decide

import (
	"log/slog"
	"net/netip"

	"github.com/ratelimit/ratelimit/core/internal/logbook"
)

// Event is one policy's answer to one request.
type Event struct {
	Check
	Route    string
	Addr     netip.Addr
	Identity string
	// Charged says that the whole stage admitted the request.
	Charged bool
}

// report tells the log and the observer of the latest stage.
func report(e *Engine, c *Client, d *Decision) {
	for i := d.Stage(); i < d.Len(); i++ {
		ch := d.At(i)
		if p := ch.Tier.Policy; p.Shadow && ch.Refuses() {
			e.log.Seldom(slog.LevelInfo, p.Name, "a shadow policy would have rejected a request", slog.String("route", c.Endpoint.Label))
		}
		if e.observe != nil {
			tell(e, c, ch, d.Allows())
		}
	}
}

func tell(e *Engine, c *Client, ch *Check, passed bool) {
	logbook.Notify(e.log, e.observe, Event{
		Check: *ch, Route: c.Endpoint.Label, Addr: c.Addr, Identity: c.Identity.ID,
		Charged: passed && ch.state == admitted,
	})
}
