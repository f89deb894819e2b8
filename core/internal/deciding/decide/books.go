package decide

import (
	"cmp"
	"sync/atomic"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/internal/support/memo"
)

// Books writes the receipts of admitted requests. A receipt keeps a pointer to it, for the
// counters, the clock and the events that its refunds and releases need.
type Books struct {
	counters *counting.Counters
	clock    clockwork.Clock
	now      func() int64
	log      *logbook.Log
	events   *events
	notices  *Notices

	// slots counts, by policy, those that are held. It does so only for an observer.
	slots memo.Map[string, *atomic.Int64]
}

// writeReceipt notes all that the request holds, and each charge that may have to change.
func (b *Books) writeReceipt(s *stage, result *Result) {
	limiterMayReject := false
	for i := range s.bindings {
		limiterMayReject = limiterMayReject || s.bindings[i].Policy.Kind == rules.OwnLimiter
	}
	for i := range s.limits {
		l := &s.limits[i]
		if limiterMayReject || needsReceipt(&s.req, l.Tier.Policy) {
			b.keepLimit(&s.req, l, result)
		}
	}
	for i := range s.bindings {
		if p := s.bindings[i].Policy; p.Spec.Settle && !result.Receipt.canSettle(p.Name) {
			b.keep(&s.req, result, entry{kind: listed, tier: p.Base})
		}
	}
}

// needsReceipt reports whether a policy's charge may change, or is held.
func needsReceipt(req *Request, p *rules.Policy) bool {
	return req.MayCancel || p.Open() || p.Kind == rules.Slots || req.provisional(p)
}

// keepLimit puts on the receipt what a limit of a stage that passed has been charged.
func (b *Books) keepLimit(req *Request, l *Limit, result *Result) {
	isOpen := l.open != nil && l.open.Answered() && l.open.Cost > 0
	if l.verdict == admitted && l.Op.Answered() {
		e := entryOf(l.Tier, b.counters.ChargeOf(&l.Op), l.Op.Cost)
		e.used = l.Used()
		if isOpen {
			e.skew = l.Now - b.now()
		} else {
			e.charge.FinalSince = b.counters.MomentAt(l.Now)
		}
		b.keep(req, result, e)
	}
	if isOpen {
		b.keep(req, result, entry{kind: OpenCharges, tier: l.Tier, charge: b.counters.ChargeOf(l.open), total: l.open.Cost})
		closeOnceFinal(req, l, result.Receipt)
	}
}

// closeOnceFinal has the open charge that was kept last closed when no refund can reach it any more.
func closeOnceFinal(req *Request, l *Limit, receipt *Receipt) {
	wait := l.refundableFor()
	if !req.ReportsStatus { // no middleware sees it to its end
		wait = min(cmp.Or(wait, maxOpen), maxOpen)
	}
	if wait > 0 {
		receipt.closeLastIn(wait)
	}
}

// keep puts an entry on a result's receipt, which it starts if need be.
func (b *Books) keep(req *Request, result *Result, e entry) {
	e.provisional = e.kind != Callbacks && req.provisional(e.tier.Policy)
	b.countSlots(&e, 1)
	if result.Receipt == nil {
		result.Receipt = newReceipt(b, e)
	} else {
		result.Receipt.add(e)
	}
	if b.events.tellsChanges() {
		origin := req.event()
		result.Receipt.origin = &origin
	}
}

func (b *Books) countSlots(e *entry, n int64) {
	if e.kind != Slots || b.events.observer.Decision == nil {
		return
	}
	held, known := b.slots.Get(e.tier.Policy.Name)
	if !known {
		held = b.slots.Put(e.tier.Policy.Name, new(atomic.Int64))
	}
	held.Add(n)
}

// SlotsInUse returns, by policy, those that this process holds. It is empty without an observer.
func (b *Books) SlotsInUse() map[string]int64 {
	inUse := map[string]int64{}
	for policy, held := range b.slots.All() {
		inUse[policy] = held.Load()
	}
	return inUse
}
