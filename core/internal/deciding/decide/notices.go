package decide

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/counting/notice"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
)

// A notice is due whenever a request finds the settled use at or above a share in notifyAt.
// So none is lost with the call that crossed the share. The server that gets the share's
// claim in the store sends it; see package notice.
//
// A request looks when its stage is decided, and again when an open charge of its own has
// become final. It goes by the store's answers only, as a local count may be stale.

// whole is the limit itself, as a share.
const whole = 100

// Notices sends those that are due.
type Notices struct {
	counters *counting.Counters
	now      func() int64
	events   *events
	asked    askedClaims
}

// Forget follows the reset of the counter with this hash, which makes its notices due again.
func (n *Notices) Forget(hash uint64) { n.asked.forget(hash) }

// finding is the use that a request has found on a counter.
type finding struct {
	hash uint64
	tier *rules.Tier
	// use is the units that count towards the shares, and own this request's part of them.
	use, own int64
	// refused says that the policy has refused the request for good, which reaches 100% whatever the use.
	refused bool
	// now is on the engine's clock.
	now int64
}

func (f *finding) percentOf(units int64) int { return int(units * 100 / f.tier.Rule.Capacity) }

// shares returns those that the use has reached, from the lowest.
func (f *finding) shares() (reached []int) {
	for _, percent := range f.tier.Policy.Spec.NotifyAt {
		if percent <= f.percentOf(f.use) || percent == whole && f.refused {
			reached = append(reached, percent)
		}
	}
	slices.Sort(reached)
	return slices.Compact(reached)
}

func (n *Notices) areSent(tier *rules.Tier) bool {
	return n.events.observer.Threshold != nil && len(tier.Policy.Spec.NotifyAt) > 0
}

// afterStage looks at the counters of a stage that has been decided.
func (n *Notices) afterStage(s *stage, charged bool) {
	for i := range s.limits {
		if l := &s.limits[i]; n.areSent(l.Tier) && l.Source == FromStore {
			event := s.req.event()
			describe(&event, &l.Check, charged && l.verdict == admitted)
			n.notify(l, event)
		}
	}
}

// afterChange looks at the counter of a charge that has become final.
func (n *Notices) afterChange(r *Receipt, tier *rules.Tier) {
	if r.origin == nil || !n.areSent(tier) {
		return
	}
	e, found := r.chargeUnder(tier)
	if !found {
		return
	}
	l := Limit{Op: *e.charge.Change(0)}
	atMost := finding{hash: l.Op.Hash(), tier: tier, use: e.used, own: e.total, now: n.now()}
	if !n.asked.mayBeNews(&atMost) {
		return
	}

	l.Check = Check{Tier: tier, Hash: atMost.hash}
	if !l.ReadWithOpenCharges(r.origin.Context, n.counters) {
		return // the next request finds the use
	}
	l.Cost = e.total
	event := *r.origin
	describe(&event, &l.Check, true)
	n.notify(&l, event)
}

// chargeUnder returns the entry of a tier's charge, unless all of that has come back, or it is
// an estimate that may yet be settled.
func (r *Receipt) chargeUnder(tier *rules.Tier) (_ entry, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.entries {
		final := e.settled || !tier.Policy.Spec.Settle
		if e.kind == units && e.tier == tier && e.total > 0 && final {
			return e, true
		}
	}
	return entry{}, false
}

// notify asks for the claims of the shares that a limit has reached, and tells of those that it gets.
func (n *Notices) notify(l *Limit, event api.Event) {
	f := finding{hash: l.Hash, tier: l.Tier, use: l.Settled(), now: n.now()}
	event.Used = f.use
	if event.Charged {
		f.own = event.Cost
	}
	f.refused = l.verdict == rejected && !l.Pending && !l.Op.Outcome.Allowed
	if !n.asked.mayBeNews(&f) {
		return
	}

	periodEnd := l.noticePeriodEnd(event.Client.Anchor)
	n.asked.remember(&f, periodEnd.UnixMicro()-l.Now)
	var claims []*notice.Claim
	for _, percent := range f.shares() {
		claims = append(claims, notice.NewClaim(&l.Op.Op, percent, f.use, periodEnd.UnixMicro(), func(end int64) {
			event := event
			event.Percent = percent
			event.PeriodEnd = time.UnixMicro(end).In(periodEnd.Location())
			logbook.Notify(n.events.log, n.events.observer.Threshold, event)
		}))
	}
	n.counters.Claim(event.Context, claims)
}

// noticePeriodEnd returns the end of the counter's window. One that has no end takes its interval.
func (l *Limit) noticePeriodEnd(anchor time.Time) time.Time {
	if end := l.PeriodEnd(anchor); !end.IsZero() {
		return end
	}
	rest := l.Tier.Rule.Interval
	if l.Tier.Rule.Algorithm == algorithm.FixedWindow {
		rest = l.Reset
	}
	return time.UnixMicro(l.Now + rest).UTC()
}
