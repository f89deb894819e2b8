package decide

import (
	"net/netip"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
)

// NoteAdmitted counts a request in the journal, if the checks from a number on are its first.
func NoteAdmitted(j *journal.Journal, c *Client, d *Decision, from int) {
	if from == 0 && d.Len() > 0 {
		j.Admitted(d.At(0).Now, d.At(0).Hash, c.Mode != InMiddleware)
	}
}

// NoteRejected puts a request in the journal, with the check that holds it up
// longest. from is the number of checks that earlier middlewares admitted it by.
func NoteRejected(j *journal.Journal, c *Client, d *Decision, from int, route string) {
	worst := d.At(d.Stage())
	for i := d.Stage(); i < d.Len(); i++ {
		if ch := d.At(i); ch.Outcome() == d.Outcome && (worst.Outcome() != d.Outcome || ch.Wait > worst.Wait) {
			worst = ch
		}
	}
	p := worst.Tier.Policy
	r := journal.Rejection{
		Client: journal.Client{IP: c.Addr, Identity: c.Identity.ID, Plan: c.Identity.Plan},
		Policy: p.Name, Route: route, Wait: d.RetryAfter.Round(time.Second), Why: why(d, worst),
	}
	if c.Addr.Is6() {
		r.IP = netip.PrefixFrom(c.Addr, c.Rules.Spec.IPv6Prefix).Masked().Addr()
	}
	for _, part := range p.Key {
		if value := c.Identity.Attrs[part.Name]; part.Kind == key.Attr && value != "" {
			r.Attr = part.Name + "=" + value
		}
	}
	j.Rejected(&r, from > 0, c.Mode != InMiddleware)
}

func why(d *Decision, ch *Check) string {
	switch {
	case d.Outcome == Unavailable:
		return "the store is down"
	case d.Blocked():
		return "blocked by an operator"
	case ch.Banned:
		return "banned"
	case ch.NeverFits():
		return "costs more than the whole quota"
	case ch.Pending:
		return "too many under way"
	case ch.Source == FromLocal:
		return "limit reached, counted locally"
	default:
		return "limit reached"
	}
}
