package decide

import (
	"context"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/counting/notice"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// A charge from before a reset may be refunded after it, and must not erase later use.
//
// So the charges that are open, on any server, are left standing for their refunds to find. Any
// other charge gets no refund once its counter has been reset. This process remembers its own
// resets, and finds those of others marked in the store.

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
	p := l.Tier.Policy
	standing := *l
	isKnown := p.Open && d.readWithOpenCharges(ctx, &standing)
	if isKnown && standing.hasNothingToReset() {
		return
	}
	keptOpen := isKnown && d.lowerToOpenCharges(ctx, &standing)
	if !keptOpen {
		pending.toDelete = append(pending.toDelete, &l.op)
	}
	if refundOutlastsReset(p, l.op.Rule) {
		pending.toMark = append(pending.toMark, &l.op)
	}
	d.resets.note(l.Hash, keptOpen)
}

// hasNothingToReset holds after most logins, and spares them three calls to the store. Only a
// fixed window is sure to be unused on every plan, if it is on one.
func (l *limit) hasNothingToReset() bool {
	return l.op.Rule.Algorithm == algorithm.FixedWindow && l.Used() == 0
}

// refundOutlastsReset reports whether a refund can find a window to go to after a reset. It cannot
// where that deletes the counter, and the next request opens a window with a stamp of its own.
func refundOutlastsReset(p *rules.Policy, rule *algorithm.Rule) bool {
	startsWithARequest := rule.Algorithm == algorithm.FixedWindow && rule.Align == algorithm.AlignNone && rule.Ends[0] == 0
	return p.Open || !startsWithARequest
}

// followResets notes, under the lock, that nothing can come back of a charge that this process has reset.
func (r *Receipt) followResets(e *entry) {
	resets := &r.decider.resets
	if count := resets.count.Load(); count != e.resets {
		if resets.cleared(e.resets, e.charge.Hash(), r.isOpen(e.tier)) {
			e.inWindow = 0
		}
		e.resets = count
	}
}

// followOthersResets takes the refund out of each change whose charge another server has reset.
func (r *Receipt) followOthersResets(ctx context.Context, changes []change) {
	if !r.decider.Counters.KeepsMarks() {
		return
	}
	var inDoubt []change
	for _, c := range changes {
		if !c.op.StillOpen && refundOutlastsReset(c.tier.Policy, c.op.Rule) {
			inDoubt = append(inDoubt, c)
		}
	}
	resetAt := r.decider.Counters.ResetsByOthers(ctx, opsOf(inDoubt))

	r.mu.Lock()
	defer r.mu.Unlock()
	for i, c := range inDoubt {
		if resetAt[i] <= c.finalAt {
			continue
		}
		c.op.Cost = max(c.op.Cost, 0)
		e := &r.entries[c.index]
		e.inWindow = c.op.Cost
		e.finalAt = resetAt[i] // an extra charge comes after that reset
	}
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

// resets remembers the latest of this process. One that is pushed out by another counter's is
// forgotten, which errs in the client's favour.
type resets struct {
	// count is their number so far. A charge notes it, to tell later ones from earlier.
	count  atomic.Uint64
	latest [1 << 10]atomic.Pointer[reset]
}

type reset struct {
	hash, number uint64
	// keptOpen says that it has left the open charges standing.
	keptOpen bool
}

func (r *resets) note(hash uint64, keptOpen bool) {
	r.latest[hash%uint64(len(r.latest))].Store(&reset{hash: hash, number: r.count.Add(1), keptOpen: keptOpen})
}

// cleared reports whether a charge has been cleared since count was read.
func (r *resets) cleared(count, hash uint64, open bool) bool {
	latest := r.latest[hash%uint64(len(r.latest))].Load()
	wasReset := latest != nil && latest.hash == hash && latest.number > count
	return wasReset && (!open || !latest.keptOpen)
}
