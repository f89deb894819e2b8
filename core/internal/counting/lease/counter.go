package lease

import (
	"errors"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/sender"
	"github.com/ratelimit/ratelimit/core/store"
)

// everything is more than any record holds.
const everything = 1 << 52

// counter is this process's part in one of the store's, and a sender.Job.
type counter struct {
	sender.Ticket
	table *Table
	op    store.Op
	// hash is the counter's own, and limit that of the counter which its units count against.
	hash, limit uint64

	holder int64
	// held is the truth, and stored what the holder's record has been told.
	held, stored int64
	takes        takeUnits
	// asking is the number of Takes under way, and awaited that of late replies to come.
	asking, awaited int
	// abandoned is the earlier holders whose records have yet to be deleted.
	abandoned []int64

	renewAt time.Time
	// due says that the record has to be written, even if nothing has changed.
	due bool
	// sent is the change under way, or nil.
	sent *change
}

// change is one op on its way to the store.
type change struct {
	holder, delta int64
	// storedBefore and takesBefore are the counter's as the op was made.
	storedBefore int64
	takesBefore  takeUnits
}

// takeUnits is the units of a counter's Takes: those under way, and all so far.
type takeUnits struct{ underWay, ever int64 }

func (c *counter) countsSlots() bool { return c.limit == c.hash }

func (ch *change) deletes() bool { return ch.delta == -everything }

func (c *counter) hold(units int64) {
	if c.held == 0 {
		c.scheduleRenewal()
	}
	c.held += units
}

// understated reports whether the store has less than is held.
func (c *counter) understated() bool { return c.stored < c.held }

// overstated reports whether the store may have more than is held.
func (c *counter) overstated() bool {
	return c.stored > c.held || len(c.abandoned) > 0 || c.sent != nil && c.sent.deletes()
}

func (c *counter) behind() bool {
	return c.held != c.stored || len(c.abandoned) > 0 || c.due && c.stored > 0
}

// requeue follows each change that does not come from the sender.
func (c *counter) requeue() {
	if c.behind() {
		c.table.Sender.Queue(c)
	}
	c.dropIfIdle()
}

func (c *counter) dropIfIdle() {
	t := c.table
	inUse := c.held > 0 || c.asking > 0 || c.awaited > 0 || c.sent != nil
	if !inUse && !c.behind() && t.counters[c.hash] == c {
		delete(t.counters, c.hash)
		t.Sender.Remove(c)
	}
}

// Next brings the holder's record up to date. Once that is, it deletes an abandoned one.
//
// Open charges stay open in the store while their refunds are in the backlog. Otherwise
// other servers would take them for final, and ban a client that has done no wrong.
func (c *counter) Next() (verb store.Verb, op store.Op, state sender.State) {
	t := c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	next := change{holder: c.holder, delta: c.held - c.stored, storedBefore: c.stored, takesBefore: c.takes}
	heldBack := c.overstated() && t.InBacklog(c.limit)
	if heldBack {
		next.delta = max(next.delta, 0)
	}

	switch {
	case next.delta != 0 || c.due && c.stored > 0:
		c.due = false
	case heldBack:
		return 0, op, sender.Later
	case len(c.abandoned) > 0:
		next.holder = c.abandoned[0]
		next.delta = -everything
		c.abandoned = c.abandoned[1:]
	default:
		return 0, op, sender.Done
	}
	c.sent = &next
	op = c.op
	op.Rule = Shared(op.Rule, next.holder)
	op.Cost = next.delta
	return store.Adjust, op, sender.Ready
}

// Note implements sender.Job.
func (c *counter) Note(op *store.Op) (more bool) {
	t := c.table
	if op.Cost < 0 {
		defer t.Freed(c.limit)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	sent := c.sent
	c.sent = nil
	switch {
	case errors.Is(op.Err, store.ErrBug): // another try would fare no better, so the record is left to expire
		c.stored = c.held
	case sent.deletes():
		if op.Err != nil {
			c.deleteRecord(sent.holder)
		}
	case store.MayHaveRun(op.Err):
		c.distrust(sent.holder, op.Err)
	case op.Err != nil:
		c.due = true
	case sent.holder != c.holder: // that record has been abandoned since
	case !c.explains(sent, op.Outcome.Own): // after a restart of the store, for one
		c.abandon()
	default:
		c.stored += sent.delta
		c.scheduleRenewal()
	}
	c.dropIfIdle()
	return c.behind()
}

// explains reports whether a record's units are what a change should have left.
// Takes that overlapped with it may or may not be among them.
func (c *counter) explains(sent *change, units int64) bool {
	least := sent.storedBefore + sent.delta
	begunSince := c.takes.ever - sent.takesBefore.ever
	overlapping := sent.takesBefore.underWay + begunSince
	return least <= units && units <= least+overlapping
}

// distrust does away with a holder's record, as a call to it has failed but may have run.
// A call that is late may even run after the record's deletion, which is then repeated.
func (c *counter) distrust(holder int64, failure error) {
	if holder == c.holder {
		c.abandon()
	}
	c.deleteRecord(holder)

	late, ok := errors.AsType[*store.Late](failure)
	if !ok {
		return
	}
	c.awaited++
	c.table.Sender.Await(late, func(_ int64, err error) {
		c.table.mu.Lock()
		defer c.table.mu.Unlock()
		c.awaited--
		if err == nil || store.MayHaveRun(err) {
			c.deleteRecord(holder)
		}
		c.requeue()
	})
}

// abandon moves the counter to a new holder, whose record is still empty.
func (c *counter) abandon() {
	c.deleteRecord(c.holder)
	c.table.holder++
	c.holder = c.table.holder
	c.stored = 0
}

func (c *counter) deleteRecord(holder int64) {
	if !slices.Contains(c.abandoned, holder) {
		c.abandoned = append(c.abandoned, holder)
	}
}
