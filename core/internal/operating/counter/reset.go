package counter

import (
	"context"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/counting/notice"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// A reset clears the charges that are final. Those that are open, on any server, are no use yet,
// and are left standing for their refunds and settlements to find.

// everything is more than any counter holds.
const everything = 1e15

// Reset forgets counters, their bans and their notices. It clears the local ones even if the
// store is down. Slots stay, as their requests are still under way.
func (a Access) Reset(ctx context.Context, counters []*Counter) error {
	pending := pendingReset{seen: map[ID]bool{}}
	for _, c := range counters {
		l := new(*c.limit) // a copy, as a kept counter may be reset by several at once
		p := l.Tier.Policy
		switch {
		case p.Kind == rules.Slots || !pending.isNew(&l.Op):
		case p.Kind == rules.SafetyNet:
			_ = a.Means.SafetyNets.Reset(ctx, []*counting.Op{&l.Op}) // counters in memory cannot fail
		default:
			a.resetUse(ctx, l, &pending)
			a.Decider.Notices.Forget(l.Hash)
			pending.addBanAndNotices(l)
		}
	}
	a.Means.Counters.MarkResets(ctx, pending.toMark)
	return a.Means.Counters.Reset(ctx, pending.toDelete)
}

// pendingReset gathers the ops of one Reset, so that they reach the store together.
type pendingReset struct {
	toDelete, toMark []*counting.Op
	// seen has the counters that it has dealt with, as several plans can share one.
	seen map[ID]bool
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

func (pending *pendingReset) addBanAndNotices(l *decide.Limit) {
	p := l.Tier.Policy
	if p.HasBan() { // also from a soft plan, which asks for no bans
		pending.deleteOnce(l.BanOp())
	}
	for _, percent := range p.Spec.NotifyAt {
		pending.deleteOnce(&counting.Op{Op: notice.Of(&l.Op.Op, percent)})
	}
}

// resetUse lowers a counter to its open charges, or else adds it to those to delete.
func (a Access) resetUse(ctx context.Context, l *decide.Limit, pending *pendingReset) {
	isKnown := l.Tier.Policy.Open() && l.ReadWithOpenCharges(ctx, a.Means.Counters)
	if isKnown && hasNothingToReset(l) {
		return
	}
	pending.toMark = append(pending.toMark, &l.Op)
	if !isKnown || !a.lowerToOpenCharges(ctx, l) {
		pending.toDelete = append(pending.toDelete, &l.Op)
	}
}

// hasNothingToReset holds after most logins, and spares them two calls to the store and a mark.
// Only a fixed window is sure to be unused on every plan, if it is on one.
func hasNothingToReset(l *decide.Limit) bool {
	return l.Op.Rule.Algorithm == algorithm.FixedWindow && l.Used() == 0
}

// lowerToOpenCharges takes all else off a counter that has just been read, if that has open
// charges. It reports whether it has.
func (a Access) lowerToOpenCharges(ctx context.Context, l *decide.Limit) bool {
	if l.Open == 0 {
		return false
	}
	open := l.OpenOnLiveServers()
	charge, used := a.Means.Counters.ChargeOf(&l.Op), l.Used()
	if rule := l.Op.Rule; rule.Algorithm == algorithm.SlidingWindow {
		previousWindow := charge.Change(-everything)
		previousWindow.Stamp -= rule.Interval
		if !a.adjustInStore(ctx, previousWindow) {
			return false
		}
		used = previousWindow.Used()
	}
	return open > 0 && a.adjustInStore(ctx, charge.Change(min(open-used, 0)))
}

func (a Access) adjustInStore(ctx context.Context, op *counting.Op) bool {
	return a.Means.Counters.Adjust(ctx, []*counting.Op{op}) == nil && op.Status == counting.Stored
}
