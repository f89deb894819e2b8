package decide

import (
	"context"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/counting/notice"
)

// A reset clears the charges that are final. Those that are open, on any server, are no use yet,
// and are left standing for their refunds and settlements to find.

// Reset forgets counters, their bans and their notices. It clears the local ones even if the
// store is down. Slots stay, as their requests are still under way.
func (d *Decider) Reset(req *Request, counters []*Counter) error {
	pending := pendingReset{seen: map[CounterID]bool{}}
	for _, c := range counters {
		l := new(c.limit) // a copy, as a kept counter may be reset by several at once
		p := l.Tier.Policy
		switch {
		case p.Concurrent || !pending.isNew(&l.op):
		case p.SafetyNet:
			_ = d.SafetyNets.Reset(req.Context, []*counting.Op{&l.op}) // counters in memory cannot fail
		default:
			d.resetUse(req.Context, l, &pending)
			d.asked.forget(l.Hash)
			pending.addBanAndNotices(l)
		}
	}
	d.Counters.MarkResets(req.Context, pending.toMark)
	return d.Counters.Reset(req.Context, pending.toDelete)
}

// pendingReset gathers the ops of one Reset, so that they reach the store together.
type pendingReset struct {
	toDelete, toMark []*counting.Op
	// seen has the counters that it has dealt with, as several plans can share one.
	seen map[CounterID]bool
}

func (pending *pendingReset) isNew(op *counting.Op) bool {
	id := idOf(op)
	known := pending.seen[id]
	pending.seen[id] = true
	return !known
}

func (pending *pendingReset) deleteOnce(op *counting.Op) {
	if pending.isNew(op) {
		pending.toDelete = append(pending.toDelete, op)
	}
}

func (pending *pendingReset) addBanAndNotices(l *limit) {
	p := l.Tier.Policy
	if p.HasBan() { // also from a soft plan, which asks for no bans
		pending.deleteOnce(banOf(&l.op, l.Tier))
	}
	for _, percent := range p.Spec.NotifyAt {
		pending.deleteOnce(&counting.Op{Op: notice.Of(&l.op.Op, percent)})
	}
}

// resetUse lowers a counter to its open charges, or else adds it to those to delete.
func (d *Decider) resetUse(ctx context.Context, l *limit, pending *pendingReset) {
	isKnown := l.Tier.Policy.Open && d.readWithOpenCharges(ctx, l)
	if isKnown && l.hasNothingToReset() {
		return
	}
	pending.toMark = append(pending.toMark, &l.op)
	if !isKnown || !d.lowerToOpenCharges(ctx, l) {
		pending.toDelete = append(pending.toDelete, &l.op)
	}
}

// hasNothingToReset holds after most logins, and spares them two calls to the store and a mark.
// Only a fixed window is sure to be unused on every plan, if it is on one.
func (l *limit) hasNothingToReset() bool {
	return l.op.Rule.Algorithm == algorithm.FixedWindow && l.Used() == 0
}

// lowerToOpenCharges takes all else off a counter that has just been read, if that has open
// charges. It reports whether it has.
func (d *Decider) lowerToOpenCharges(ctx context.Context, l *limit) bool {
	if l.Open == 0 {
		return false
	}
	open := l.open.Used() // without the lapsed ones, whose server may be gone for good
	charge, used := d.Counters.ChargeOf(&l.op), l.Used()
	if rule := l.op.Rule; rule.Algorithm == algorithm.SlidingWindow {
		previousWindow := charge.Change(-maxCost)
		previousWindow.Stamp -= rule.Interval
		if !d.adjustInStore(ctx, previousWindow) {
			return false
		}
		used = previousWindow.Used()
	}
	return open > 0 && d.adjustInStore(ctx, charge.Change(min(open-used, 0)))
}

func (d *Decider) adjustInStore(ctx context.Context, op *counting.Op) bool {
	return d.Counters.Adjust(ctx, []*counting.Op{op}) == nil && op.Status == counting.Stored
}

// readWithOpenCharges fills in the answers of a limit that has only its op. It reports whether
// they are the store's.
func (d *Decider) readWithOpenCharges(ctx context.Context, l *limit) bool {
	l.op.Cost = 0
	l.op.OnFailure = api.FailAllow
	l.op.Refundable = true
	l.ban = nil
	l.askForOpenCharges(new(counting.Op), d.Counters, Caller{})
	if d.Counters.Peek(ctx, l.appendOps(nil)) != nil || l.op.Status != counting.Stored {
		return false
	}
	l.readAnswers()
	return true
}
