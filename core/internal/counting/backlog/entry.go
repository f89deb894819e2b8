package backlog

import (
	"cmp"
	"slices"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/fallback"
	"github.com/ratelimit/ratelimit/core/internal/counting/sender"
	"github.com/ratelimit/ratelimit/core/store"
)

// entry is all that the store has yet to learn about one counter. This file adds to it,
// doubt.go has the calls that may have run, and job.go sends it.
type entry struct {
	sender.Ticket
	backlog *Backlog

	hash, counter uint64
	key           string
	policy        *store.Policy
	// rule is the latest that the counter was asked under.
	rule *algorithm.Rule

	changes []*Change
	// awaited is the number of late replies that have yet to come.
	awaited int
	// doubt is the most units that the store may have too many.
	doubt int64
	// underWay is the call that the sender is making, or the zero value.
	underWay call
}

// Change is units that one Adjust can deliver. A charge that was counted locally keeps a
// pointer to its change, so that a later refund finds the units wherever they are by then.
type Change struct {
	// units is below zero for a refund.
	units int64
	// stamp names the window: in the local copy for use, and in the store for a refund.
	stamp int64
	// storeStamp is, once use has been delivered, the window that the store has put it in.
	storeStamp int64
	// until is when use is over. It is zero for a refund.
	until int64
	// latest is when use was last added.
	latest int64
	// refilledAt is, in a bucket, when these units alone would be back.
	refilledAt int64
	// pending says that the change is in an entry.
	pending bool
}

func (c *Change) isUse() bool { return c.until != 0 }

func (c *Change) isRefund() bool { return c.units < 0 }

func (c *Change) stampInStore() int64 { return cmp.Or(c.storeStamp, c.stamp) }

// add changes use by an op's cost.
//
// A bucket's use is over when the local copy is full again. That copy can lack tokens
// that were really used, so refilledAt keeps the use for at least its own refill time.
func (c *Change) add(op *store.Op) {
	c.units += op.Cost
	if op.Cost > 0 {
		c.latest = op.Now
	}
	if op.Rule.Algorithm.HasBurst {
		c.refilledAt = max(c.refilledAt, op.Now) + refillTime(op.Rule, op.Cost)
	}
}

// addUse takes in a charge by the local copy's answer.
func (e *entry) addUse(op *store.Op) *Change {
	stamp, until := spanOf(op)
	c := e.find(func(c *Change) bool { return c.isUse() && c.until > op.Now && joins(op.Rule, c, stamp) })
	if c == nil {
		c = e.newChange(stamp)
		c.until = until
	}
	c.add(op)
	if hasOneWindow(op.Rule) {
		c.stamp = stamp
		c.until = max(until, c.refilledAt)
	}
	if !isBuiltin(op.Rule) {
		// It cannot be backdated, so it gets no more than the local copy still has.
		c.units = min(c.units, fallback.UsedAfter(op))
	}
	return c
}

func (e *entry) addRefund(stamp, units int64) *Change {
	c := e.find(func(c *Change) bool { return !c.isUse() && c.stamp == stamp })
	if c == nil {
		c = e.newChange(stamp)
	}
	c.units -= units
	return c
}

// amend takes in an Adjust by the local copy's answer.
func (e *entry) amend(op *store.Op, earlier *Change) (c *Change) {
	sameWindow := op.Cost < 0 || op.Outcome.Stamp == op.Stamp
	switch {
	case earlier != nil && earlier.pending && earlier.isUse() && sameWindow:
		c = earlier
		c.add(op)
	case op.Cost > 0:
		c = e.addUse(op)
	case earlier != nil:
		c = e.addRefund(earlier.stampInStore(), -op.Cost)
	default:
		c = e.addRefund(op.Stamp, -op.Cost)
	}
	if use := e.find((*Change).isUse); use != nil && op.Rule.Algorithm.HasBurst {
		use.until = max(op.Outcome.Expires, use.refilledAt, 1) // any change moves the time at which a bucket is full
	}
	return c
}

// find returns the latest change that matches, or nil.
func (e *entry) find(match func(*Change) bool) *Change {
	for _, c := range slices.Backward(e.changes) {
		if match(c) {
			return c
		}
	}
	return nil
}

func (e *entry) newChange(stamp int64) *Change {
	c := &Change{stamp: stamp, pending: true}
	e.changes = append(e.changes, c)
	return c
}

func (e *entry) drop(match func(*Change) bool) {
	e.changes = slices.DeleteFunc(e.changes, func(c *Change) bool {
		c.pending = !match(c)
		return !c.pending
	})
}

// prune drops the changes that have nothing to deliver. It leaves them all while a call
// is under way, whose answer may yet change one.
func (e *entry) prune() {
	if e.underWay.change != nil || e.awaited > 0 {
		return
	}
	now := e.backlog.local.Now()
	e.drop(func(c *Change) bool {
		over := c.units > 0 && c.isUse() && c.until <= now
		return c.units == 0 || over
	})
}

func (e *entry) empty() bool { return len(e.changes) == 0 && e.awaited == 0 && e.doubt == 0 }

// tidy prunes the entry, and removes it from the backlog if that leaves nothing.
func (e *entry) tidy() {
	e.prune()
	if e.empty() {
		e.backlog.remove(e)
	}
}

// requeue follows each change that does not come from the sender.
func (e *entry) requeue() {
	e.tidy()
	if !e.empty() {
		e.backlog.sender.Queue(e)
	}
}

func (e *entry) hasUse() bool {
	return slices.ContainsFunc(e.changes, func(c *Change) bool { return c.units > 0 })
}

// op returns one on the entry's counter.
func (e *entry) op(cost int64) store.Op {
	return store.Op{Counter: e.counter, Key: []byte(e.key), Policy: e.policy, Rule: e.rule, Cost: cost}
}
