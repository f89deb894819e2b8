package backlog

import (
	"errors"
	"log/slog"

	"github.com/ratelimit/ratelimit/core/internal/counting/sender"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file makes an entry a sender.Job.

// Next hands out what lowers the count first, so that the store never has too much in between.
//
// Use waits until the store knows which part of it is still open. Otherwise other
// servers would take it all for final, and ban a client that has done no wrong.
func (e *entry) Next() (verb store.Verb, op store.Op, state sender.State) {
	opensUnsent := e.backlog.OpenChargesUnsent(e.counter, []byte(e.key))
	e.backlog.mu.Lock()
	defer e.backlog.mu.Unlock()
	e.tidy()
	if e.awaited > 0 || e.empty() {
		return 0, op, sender.Done
	}

	if e.unmarked {
		op = e.op(0)
		return store.Adjust, e.backlog.Marks.Of(&op), sender.Ready
	}
	e.sent = e.find(func(c *Change) bool { return c.units < 0 })
	switch {
	case e.sent != nil:
		op = e.op(e.sent.units)
		op.Stamp = e.sent.stampInStore()
		return store.Adjust, op, sender.Ready
	case e.question != nil && e.backlog.entries[e.question.after] != nil:
		return 0, op, sender.Later
	case e.question != nil:
		e.asked = e.question
		return store.Peek, e.question.op, sender.Ready
	case e.doubt > 0:
		e.doubtRead = e.doubt
		return store.Peek, e.op(0), sender.Ready
	case opensUnsent:
		return 0, op, sender.Later
	}

	e.sent = e.changes[0]
	op = e.op(e.sent.units)
	if e.rule.Algorithm.Adjust == nil { // only a Take can charge it
		op.Cost = min(op.Cost, e.rule.Capacity)
		op.Shadow = true
		return store.Take, op, sender.Ready
	}
	backdated := *e.rule
	backdated.UsedUntil = e.sent.until
	op.Rule = &backdated
	op.Stamp = e.sent.stamp
	return store.Adjust, op, sender.Ready
}

// Note implements sender.Job.
func (e *entry) Note(verb store.Verb, op *store.Op) (more bool) {
	b := e.backlog
	if errors.Is(op.Err, store.ErrBug) {
		b.log.Seldom(slog.LevelError, "", "the store cannot take what was counted in an outage", slog.Any("error", op.Err))
	}
	if op.Err == nil && op.Cost < 0 {
		defer b.freed(e.hash)
	}

	if verb == store.Peek {
		b.comparing.Lock()
		defer b.comparing.Unlock()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	e.account(verb, op)
	e.sent = nil
	e.asked = nil
	e.tidy()
	return e.awaited == 0 && !e.empty()
}

func (e *entry) account(verb store.Verb, op *store.Op) {
	switch c := e.sent; {
	case errors.Is(op.Err, store.ErrBug): // another try would fare no better
		e.backlog.remove(e)
	case verb == store.Adjust && c == nil: // the mark, for which a full store must not keep a refund waiting
		e.unmarked = op.Err != nil && !errors.Is(op.Err, store.ErrFull)
	case op.Err != nil && !store.MayHaveRun(op.Err):
	case verb == store.Peek:
		if op.Err == nil {
			e.read(op)
		}
	case verb == store.Take:
		c.units = 0
		if op.Err == nil && !op.Outcome.Allowed { // the store gets what still fits
			c.units = min(op.Outcome.Remaining, op.Cost-1)
		}
	case op.Err != nil:
		e.adjustMayHaveRun(c, op.Cost, op.Err)
	default:
		e.delivered(c, op.Cost, op.Outcome.Stamp)
	}
}

// read takes in the answer to a Peek.
func (e *entry) read(answer *store.Op) {
	switch e.asked {
	case nil:
		e.resolveDoubt(answer)
	case e.question: // no newer one has replaced it
		e.question = nil
		e.asked.then(answer)
	}
}

// delivered notes that the store has applied some units of a change, at a stamp of its own.
func (e *entry) delivered(c *Change, units, stamp int64) {
	c.units -= units
	if units > 0 && e.backlog.local.Now() < c.until {
		c.storeStamp = stamp
	}
}
