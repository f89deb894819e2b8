package decide

import (
	"context"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/counting/notice"
)

// A charge from before a reset may be refunded after it, and must not erase later use.
//
// This process knows of its own resets, and makes no refund of what they have cleared. Other
// processes do not know, so the charges that are open there are left standing, for their
// refunds to find.

// Reset forgets counters, their bans and their notices. It clears the local ones even if the
// store is down. Slots stay, as their requests are still under way.
func (d *Decider) Reset(req *Request, counters []*Counter) error {
	var ops []*counting.Op
	seen := map[CounterID]bool{}
	isNew := func(op *counting.Op) bool {
		known := seen[idOf(op)]
		seen[idOf(op)] = true
		return !known
	}
	for _, c := range counters {
		l := &c.limit
		p := l.Tier.Policy
		if p.Concurrent || !isNew(&l.op) {
			continue
		}
		d.resets.note(l.Hash)
		d.asked.forget(l.Hash)
		if !d.lowerToOthersOpenCharges(req.Context, *l) {
			ops = append(ops, &l.op)
		}
		if bans := banOf(&l.op, l.Tier); p.HasBan() && isNew(bans) { // also from a soft plan, which asks for no bans
			ops = append(ops, bans)
		}
		for _, percent := range p.Spec.NotifyAt {
			if claim := (&counting.Op{Op: notice.Of(&l.op.Op, percent)}); isNew(claim) {
				ops = append(ops, claim)
			}
		}
	}
	return d.Counters.Reset(req.Context, ops)
}

// lowerToOthersOpenCharges takes all else off a counter, if other processes have open charges
// there and the store is up. It reports whether it has.
func (d *Decider) lowerToOthersOpenCharges(ctx context.Context, l limit) bool {
	if !l.Tier.Policy.Open || d.Counters.InProcess || !d.readWithOpenCharges(ctx, &l) {
		return false
	}
	open := l.openElsewhere()
	if open == 0 {
		return false
	}
	charge, latest := d.Counters.ChargeOf(&l.op), &l.op
	adjust := func(op *counting.Op) bool {
		latest = op
		return d.Counters.Adjust(ctx, []*counting.Op{op}) == nil && op.Status == counting.Stored
	}
	if rule := l.op.Rule; rule.Algorithm == algorithm.SlidingWindow {
		previousWindow := charge.Change(-maxCost)
		previousWindow.Stamp -= rule.Interval
		if !adjust(previousWindow) {
			return false
		}
	}
	return adjust(charge.Change(min(open-latest.Used(), 0)))
}

// readWithOpenCharges fills in the answers of a limit that has only its op. It reports whether
// they are the store's.
func (d *Decider) readWithOpenCharges(ctx context.Context, l *limit) bool {
	l.op.Cost = 0
	l.op.OnFailure = api.FailAllow
	l.op.Refundable = true
	l.ban = nil
	l.askForOpenCharges(d.Counters, Caller{})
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

type reset struct{ hash, number uint64 }

func (r *resets) note(hash uint64) {
	r.latest[hash%uint64(len(r.latest))].Store(&reset{hash: hash, number: r.count.Add(1)})
}

// since reports whether a counter has been reset since count was read.
func (r *resets) since(count, hash uint64) bool {
	latest := r.latest[hash%uint64(len(r.latest))].Load()
	return latest != nil && latest.hash == hash && latest.number > count
}
