package decide

import (
	"log/slog"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
)

// events tells the observer and the log.
type events struct {
	observer api.Observer
	log      *logbook.Log
}

// tellsChanges reports whether anybody is told of what becomes of a charge.
func (e *events) tellsChanges() bool {
	return e.observer.Settlement != nil || e.observer.Threshold != nil
}

// tellStage tells of the checks of the latest stage.
func (e *events) tellStage(req *Request, result *Result) {
	for i := result.StageStart(); i < result.Len(); i++ {
		ch := result.At(i)
		p := ch.Tier.Policy
		if p.Shadow && ch.Refuses() {
			e.log.Seldom(slog.LevelInfo, p.Name, "a shadow policy would have rejected a request", slog.String("route", req.Route))
		}
		noPause := p.Kind == rules.Pause && !ch.Refuses()
		if e.observer.Decision != nil && !noPause {
			e.tellCheck(req, ch, result.Allows() && ch.verdict == admitted)
		}
	}
}

func (e *events) tellCheck(req *Request, ch *Check, charged bool) {
	event := req.event()
	describe(&event, ch, charged)
	logbook.Notify(e.log, e.observer.Decision, event)
}

// tellChange tells of a charge that was settled, refunded or cancelled. asked is the
// difference that the caller asked for, of which op has what the counter could take.
func (e *events) tellChange(event api.Event, tier *rules.Tier, op *counting.Op, asked int64) {
	if asked == 0 {
		return
	}
	ch := Check{Tier: tier, Cost: asked}
	if op.Answered() {
		ch.read(op.Answer(), sourceOf(op))
	}
	describe(&event, &ch, op.Answered())
	logbook.Notify(e.log, e.observer.Settlement, event)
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
