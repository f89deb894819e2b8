package batch

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/store"
)

// tick gives up the batches that have waited too long.
func (q *Batcher[Load]) tick() {
	runtime.Gosched()
	q.mu.Lock()
	defer q.mu.Unlock()
	latest := time.Now().Add(q.Timeout/ticksPerTimeout - timeoutsPerRequest*q.Timeout)
	var outage error
	q.flying = slices.DeleteFunc(q.flying, func(b *Batch[Load]) bool {
		err := q.overdue(b, b.opened.Before(latest))
		if err != nil && !errors.Is(err, store.ErrBusy) && b.landings == q.landings {
			q.stalled, outage = true, err
		}
		if err != nil {
			b.giveUp(err)
		}
		return err != nil
	})
	q.queue = slices.DeleteFunc(q.queue, func(b *Batch[Load]) bool {
		err := outage // behind a server that answers nothing, waiting is no use
		switch {
		case err != nil:
		case q.stalled && time.Since(b.opened) > q.Timeout:
			err = q.silence()
		case b.opened.Before(latest):
			err = busy(q.Timeout)
		default:
			return false
		}
		q.waiting -= b.requests
		b.giveUp(err)
		return true
	})
	q.launch()
	if q.watching = len(q.flying)+len(q.queue) > 0; q.watching {
		q.watchdog.Reset(q.Timeout / ticksPerTimeout)
	}
}

// overdue counts a tick, and returns why a batch in flight has to be given up, or nil.
func (q *Batcher[Load]) overdue(b *Batch[Load], tooOld bool) error {
	written := b.writtenAt.Load() != nil
	if written && !b.seen {
		b.seen, b.ticks = true, 0
	}
	switch b.ticks++; {
	case b.ticks > ticksPerTimeout && (written || q.stalled):
		return q.silence()
	case !tooOld:
		return nil
	case b.ticks > ticksPerTimeout && b.landings == q.landings:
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
