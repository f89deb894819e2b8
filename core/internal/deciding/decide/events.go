package decide

import (
	"log/slog"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
)

// Observed reports whether anybody is told of decisions, and so of their routes.
func (d *Decider) Observed() bool {
	return d.Observer.Decision != nil || d.observesChanges() || d.Journal.Load() != nil
}

func (d *Decider) observesChanges() bool {
	return d.Observer.Settlement != nil || d.Observer.Threshold != nil
}

// report tells the log, the observer and the journal of the latest stage.
func (d *Decider) report(req *Request, bindings []rules.Binding, result *Result) {
	for i := result.StageStart(); i < result.Len(); i++ {
		ch := result.At(i)
		p := ch.Tier.Policy
		if p.Shadow && ch.Refuses() {
			d.Log.Seldom(slog.LevelInfo, p.Name, "a shadow policy would have rejected a request", slog.String("route", req.Route))
		}
		noPause := p == rules.Pause && !ch.Refuses()
		if d.Observer.Decision != nil && !noPause {
			d.tellCheck(req, ch, result.Allows() && ch.verdict == admitted)
		}
	}
	if j := d.Journal.Load(); j != nil {
		d.noteInJournal(j, req, bindings, result)
	}
}

func (d *Decider) tellCheck(req *Request, ch *Check, charged bool) {
	event := req.event()
	describe(&event, ch, charged)
	logbook.Notify(d.Log, d.Observer.Decision, event)
}

// tellChange tells of a charge that was settled, refunded or cancelled. asked is the
// difference that the caller asked for, of which op has what the counter could take.
func (d *Decider) tellChange(event api.Event, tier *rules.Tier, op *counting.Op, asked int64) {
	if asked == 0 {
		return
	}
	ch := Check{Tier: tier, Cost: asked}
	if op.Answered() {
		ch.read(op.Answer(), sourceOf(op))
	}
	describe(&event, &ch, op.Answered())
	logbook.Notify(d.Log, d.Observer.Settlement, event)
}

// event returns an event that says only whose request it is about.
func (req *Request) event() api.Event {
	return api.Event{Context: req.Context, Route: req.Route, IP: req.Addr, Client: req.Identity, Identity: req.Identity.ID}
}

func describe(event *api.Event, ch *Check, charged bool) {
	event.Quota = ch.Quota()
	event.Cost = ch.Cost
	event.Charged = charged
	event.StartedBan = ch.StartedBan
	event.Local = event.Quota.Local
}
