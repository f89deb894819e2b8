package lease

import (
	"slices"
	"time"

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
	now, anyDue := t.clock.Now(), false
	for _, c := range t.counters {
		if c.sending == nil && c.held+c.stored+c.abandoned > 0 && !t.nextRenewal(c).Before(c.renewAt.Add(c.renewAt.Sub(now))) {
			due, anyDue = append(due, c), anyDue || !c.renewAt.After(now)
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

// change is what one op expects of its record.
type change struct {
	holder, delta int64
	// stored, asking and asked are the counter's as the op was made.
	stored, asking, asked int64
	line                  uint64
}

// send brings the records of counters that are marked as sending up to date.
func (t *Table) send(counters []*counter) {
	for len(counters) > 0 {
		ops, changes := make([]store.Op, len(counters)), make([]change, len(counters))
		t.mu.Lock()
		for i, c := range counters {
			changes[i] = change{c.holder, c.held - c.stored, c.stored, c.asking, c.asked, c.line}
			if c.abandoned != 0 && c.held == c.stored { // its successor has all that is held
				changes[i].holder, changes[i].delta = c.abandoned, -everything
			}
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
				t.freed(changes[i].line)
			}
		}
		counters = again
	}
}

// note takes in an answer, and reports whether the counter has more to send.
func (t *Table) note(c *counter, sent change, op *store.Op) (more bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// Takes that overlapped with the op may or may not be in its answer.
	least := sent.stored + sent.delta
	most := least + sent.asking + c.asked - sent.asked
	switch own := op.Outcome.Stamp; {
	case sent.holder == c.abandoned && sent.delta == -everything:
		if op.Err == nil || !c.owed {
			c.abandoned = 0
		} else {
			c.renewAt = t.clock.Now().Add(retryIn * time.Microsecond)
		}
	case sent.holder != c.holder:
	case op.Err != nil || own < least || own > most: // after a restart of the store, for one
		t.abandon(c)
	default:
		c.stored, c.renewAt = c.stored+sent.delta, t.nextRenewal(c)
	}
	close(c.sending)
	// What a store that fails or disagrees has missed waits for the next renewal.
	settled := op.Err == nil && (sent.holder == c.holder || sent.delta == -everything)
	if more = settled && (c.held != c.stored || c.abandoned != 0) && !t.closed(); more {
		c.sending = make(chan struct{})
	} else {
		c.sending = nil
		t.dropIfIdle(c)
	}
	return more
}
