package backlog

import (
	"errors"
	"log/slog"

	"github.com/ratelimit/ratelimit/core/internal/counting/sender"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file makes an entry a sender.Job.

// step is what an entry has to do next. They are listed in the order in which they come: what
// lowers the count goes first, so that the store never has too much in between.
type step uint8

const (
	// idle is for an entry that is empty, or waits for a late reply.
	idle step = iota
	sendRefund
	readForDoubt
	// awaitOpenCharges holds use back until the store knows which part of it is still open.
	// Otherwise other servers would take it all for final, and ban a client that has done no wrong.
	awaitOpenCharges
	sendUse
	// takeUse stands in for sendUse where an algorithm has no Adjust.
	takeUse
)

// call is a step on its way to the store.
type call struct {
	step step
	// change is what it delivers, or nil.
	change *Change
	// doubt is the entry's as a read went out.
	doubt int64
}

func (e *entry) nextCall(openChargesUnsent bool) call {
	refund := e.find((*Change).isRefund)
	switch {
	case e.awaited > 0 || e.empty():
		return call{step: idle}
	case refund != nil:
		return call{step: sendRefund, change: refund}
	case e.doubt > 0:
		return call{step: readForDoubt, doubt: e.doubt}
	case openChargesUnsent:
		return call{step: awaitOpenCharges}
	case canUndo(e.rule):
		return call{step: sendUse, change: e.changes[0]}
	default:
		return call{step: takeUse, change: e.changes[0]}
	}
}

// Next implements sender.Job.
func (e *entry) Next() (verb store.Verb, op store.Op, state sender.State) {
	openChargesUnsent := e.backlog.OpenChargesUnsent(e.counter, []byte(e.key))
	e.backlog.mu.Lock()
	defer e.backlog.mu.Unlock()
	e.tidy()
	e.underWay = e.nextCall(openChargesUnsent)

	c := e.underWay.change
	switch e.underWay.step {
	case sendRefund:
		op = e.op(c.units)
		op.Stamp = c.stampInStore()
		return store.Adjust, op, sender.Ready
	case readForDoubt:
		return store.Peek, e.op(0), sender.Ready
	case awaitOpenCharges:
		return 0, op, sender.Later
	case sendUse:
		return store.Adjust, e.backdated(c), sender.Ready
	case takeUse:
		op = e.op(min(c.units, e.rule.Capacity))
		op.Shadow = true
		return store.Take, op, sender.Ready
	default:
		return 0, op, sender.Done
	}
}

func (e *entry) backdated(c *Change) store.Op {
	rule := *e.rule
	rule.UsedAt = usedAt(e.rule, c)
	rule.UsedUntil = c.until
	op := e.op(c.units)
	op.Rule = &rule
	op.Stamp = c.stamp
	return op
}

// Note implements sender.Job.
func (e *entry) Note(op *store.Op) (more bool) {
	b := e.backlog
	if errors.Is(op.Err, store.ErrBug) {
		b.log.Seldom(slog.LevelError, "", "the store cannot take what was counted in an outage", slog.Any("error", op.Err))
	}
	if op.Err == nil && op.Cost < 0 {
		defer b.freed(e.hash)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case op.Err == nil:
		e.answered(op)
	case errors.Is(op.Err, store.ErrBug): // another try would fare no better
		b.remove(e)
	case store.MayHaveRun(op.Err) && e.underWay.change != nil:
		e.adjustMayHaveRun(e.underWay.change, op.Cost, op.Err)
	}
	e.underWay = call{}
	e.tidy()
	return e.awaited == 0 && !e.empty()
}

// answered takes in the store's answer to the call that is under way.
func (e *entry) answered(op *store.Op) {
	c := e.underWay.change
	switch {
	case e.underWay.step == readForDoubt:
		e.refundDoubt(e.underWay.doubt, op)
	case e.underWay.step == takeUse && !op.Outcome.Allowed: // the store gets what still fits
		c.units = min(op.Outcome.Remaining, op.Cost-1)
	case e.underWay.step == takeUse:
		c.units = 0
	default:
		e.delivered(c, op.Cost, op.Outcome.Stamp)
	}
}

// delivered notes that the store has applied some units of a change, at a stamp of its own.
func (e *entry) delivered(c *Change, units, stamp int64) {
	c.units -= units
	if units > 0 && e.backlog.local.Now() < c.until {
		c.storeStamp = stamp
	}
}
