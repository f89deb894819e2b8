package lease

import (
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/counting/sender"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
)

// This file tells the sender when a record is due for no change of its own.

const (
	// A record is renewed at a third of its length, so two renewals may fail.
	renewalsPerLease = 3
	lookEvery        = 100 * time.Millisecond
)

func (c *counter) renewalInterval() time.Duration {
	return clock.Duration(c.op.Rule.Interval) / renewalsPerLease
}

func (c *counter) scheduleRenewal() {
	t := c.table
	c.renewAt = t.Clock.Now().Add(c.renewalInterval())
	if c.renewAt.Before(t.renewFrom) {
		t.renewFrom = c.renewAt
	}
	t.startRenewing()
}

func (t *Table) startRenewing() {
	if !t.renewing && !t.closed {
		t.renewing = true
		lastOutage := t.Store.LastOutage()
		t.work.Go(func() { t.renew(lastOutage) })
	}
}

// renew runs for as long as the table has counters. After an outage it renews them all, as
// their leases may have run out, or the store may have restarted empty.
func (t *Table) renew(lastOutage *guard.Outage) {
	tick := time.Tick(lookEvery)
	for {
		select {
		case <-t.stop:
			return
		case <-tick:
		}
		before := lastOutage
		lastOutage = t.Store.LastOutage()
		t.Sender.Queue(t.takeDue(lastOutage != before)...)
		if t.stopRenewingIfEmpty() {
			return
		}
	}
}

// takeDue returns the counters to renew. Once one's time has come, those that are half
// way there go with it, so that renewals gather in few calls.
func (t *Table) takeDue(all bool) (due []sender.Job) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.Clock.Now()
	if !all && now.Before(t.renewFrom) {
		return nil
	}
	t.renewFrom = now.Add(time.Hour) // the longest lease
	for _, c := range t.counters {
		if c.stored == 0 || c.due {
			continue
		}
		if all || 2*c.renewAt.Sub(now) <= c.renewalInterval() {
			c.due = true
			due = append(due, c)
		} else if c.renewAt.Before(t.renewFrom) {
			t.renewFrom = c.renewAt
		}
	}
	return due
}

func (t *Table) stopRenewingIfEmpty() (stopped bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.renewing = len(t.counters) > 0
	return !t.renewing
}
