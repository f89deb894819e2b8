package batch

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/store"
)

// The watchdog tells two kinds of delay apart. A server that is silent is an outage. One
// that answers, but cannot keep up, is store.ErrBusy: a client can cause that, so it
// must not switch the store off.

const (
	// A request waits for at most this many timeouts, queue and connecting included.
	timeoutsPerRequest = 4
	// The timeout is counted in ticks that each wait for their turn to run. A
	// flood that starves this process delays them as it delays the reply, and so
	// does not pass for an outage.
	ticksPerTimeout = 10
)

// tick gives up the batches that have waited too long.
func (q *Batcher[Load]) tick() {
	runtime.Gosched()
	q.mu.Lock()
	defer q.mu.Unlock()
	interval := q.Timeout / ticksPerTimeout
	// A batch that was opened before this would be over its limit by the next tick.
	cutoff := time.Now().Add(interval - timeoutsPerRequest*q.Timeout)
	outage := q.giveUpFlying(cutoff)
	q.giveUpQueued(cutoff, outage)
	q.launch()
	if q.underWay() > 0 {
		q.watchdog.Reset(interval)
	} else {
		q.watchdog = nil
	}
}

// giveUpFlying returns an error if the server has stopped answering altogether.
func (q *Batcher[Load]) giveUpFlying(cutoff time.Time) (outage error) {
	q.flying = slices.DeleteFunc(q.flying, func(b *Batch[Load]) bool {
		err := q.overdue(b, cutoff)
		if err == nil {
			return false
		}
		if !errors.Is(err, store.ErrBusy) && q.silentSince(b) {
			q.stalled = true
			outage = err
		}
		b.giveUpInFlight(err)
		return true
	})
	return outage
}

func (q *Batcher[Load]) giveUpQueued(cutoff time.Time, outage error) {
	q.queue = slices.DeleteFunc(q.queue, func(b *Batch[Load]) bool {
		switch {
		case outage != nil: // behind a server that answers nothing, waiting is no use
			b.giveUp(outage)
		case q.stalled && time.Since(b.opened) > q.Timeout:
			b.giveUp(q.silence())
		case b.opened.Before(cutoff):
			b.giveUp(busy(q.Timeout))
		default:
			return false
		}
		q.waiting -= b.requests
		return true
	})
}

// silentSince reports whether the server has answered nothing since a batch's launch.
func (q *Batcher[Load]) silentSince(b *Batch[Load]) bool { return b.answersAtLaunch == q.answers }

// overdue counts a tick, and returns why a batch in flight has to be given up, or nil.
func (q *Batcher[Load]) overdue(b *Batch[Load], cutoff time.Time) error {
	written := b.writtenAt.Load() != nil
	if written && !b.seenWritten { // connecting does not count against the timeout
		b.seenWritten = true
		b.ticks = 0
	}
	b.ticks++
	b.watched = true
	timedOut := b.ticks > ticksPerTimeout
	var starved error
	if timedOut && q.Starved != nil {
		starved = q.Starved()
	}
	switch {
	case timedOut && starved == nil && (written || q.stalled):
		return q.silence()
	case !b.opened.Before(cutoff):
		return nil
	case starved != nil && q.silentSince(b):
		return starved
	case timedOut && q.silentSince(b):
		return fmt.Errorf("no connection was ready within %v", timeoutsPerRequest*q.Timeout)
	default:
		return busy(q.Timeout)
	}
}

func (q *Batcher[Load]) silence() error {
	return fmt.Errorf("the server did not answer within %v", q.Timeout)
}

func busy(timeout time.Duration) error {
	return fmt.Errorf("%w: one has waited for %v", store.ErrBusy, timeoutsPerRequest*timeout)
}
