package lease

import (
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/support/clock"
	"github.com/ratelimit/ratelimit/core/store"
)

// renew runs for as long as the table has counters.
func (t *Table) renew() {
	ticker := t.clock.NewTicker(lookEvery)
	defer ticker.Stop()
	for running := true; running; {
		select {
		case <-t.stop:
			return
		case <-ticker.Chan():
		}
		t.mu.Lock()
		for some := range slices.Chunk(t.due(), renewalSize) {
			t.work.Go(func() { t.send(some) })
		}
		running = len(t.counters) > 0
		t.renewing = running
		t.mu.Unlock()
	}
}

// due marks the counters to renew. Once one's time has come, those that are half
// way there go with it, so that renewals gather in few calls.
func (t *Table) due() (due []*counter) {
	now := t.clock.Now()
	anyDue := false
	for _, c := range t.counters {
		left := c.renewAt.Sub(now)
		whole := t.nextRenewal(c).Sub(now)
		if c.sending == nil && c.hasRecord() && 2*left <= whole {
			due = append(due, c)
			anyDue = anyDue || left <= 0
		}
	}
	if !anyDue {
		return nil
	}
	for _, c := range due {
		c.sending = make(chan struct{})
	}
	return due
}

// change is one op on its way to the store.
type change struct {
	holder, delta int64
	// before is the counter as the op was made.
	before counter
}

// nextChange brings the holder's record up to date. Once that has all that is held,
// it deletes an abandoned one.
func (c *counter) nextChange() change {
	if c.abandoned != 0 && c.held == c.stored {
		return change{holder: c.abandoned, delta: -everything, before: *c}
	}
	return change{holder: c.holder, delta: c.held - c.stored, before: *c}
}

// explains reports whether a record's units are what the change should have left.
// Takes that overlapped with it may or may not be among them.
func (sent change) explains(units int64, after *counter) bool {
	least := sent.before.stored + sent.delta
	overlapping := sent.before.asking + after.asked - sent.before.asked
	return least <= units && units <= least+overlapping
}

// send brings the records of counters that are marked as sending up to date.
func (t *Table) send(counters []*counter) {
	for len(counters) > 0 {
		ops := make([]store.Op, len(counters))
		changes := make([]change, len(counters))
		t.mu.Lock()
		for i, c := range counters {
			changes[i] = c.nextChange()
			ops[i] = c.change(changes[i].holder, changes[i].delta)
		}
		t.mu.Unlock()

		t.adjust(ops)

		var again []*counter
		for i, c := range counters {
			if t.note(c, changes[i], &ops[i]) {
				again = append(again, c)
			}
			if ops[i].Cost < 0 {
				t.freed(changes[i].before.waitedFor)
			}
		}
		counters = again
	}
}

// note takes in an answer, and reports whether the counter has more to send.
func (t *Table) note(c *counter, sent change, op *store.Op) (more bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	deleted := sent.delta == -everything
	switch {
	case deleted && sent.holder == c.abandoned:
		if op.Err == nil || !c.abandonedHasUnits {
			c.abandoned = 0
		} else {
			c.renewAt = t.clock.Now().Add(clock.Duration(retryIn))
		}
	case sent.holder != c.holder: // that record has been abandoned since
	case op.Err != nil || !sent.explains(op.Outcome.Stamp, c): // after a restart of the store, for one
		t.abandon(c)
	default:
		c.stored += sent.delta
		c.renewAt = t.nextRenewal(c)
	}
	close(c.sending)
	c.sending = nil

	// What a store that fails or disagrees has missed waits for the next renewal.
	succeeded := op.Err == nil && (sent.holder == c.holder || deleted)
	behind := c.held != c.stored || c.abandoned != 0
	if succeeded && behind && !t.closed() {
		c.sending = make(chan struct{})
		return true
	}
	t.dropIfIdle(c)
	return false
}
