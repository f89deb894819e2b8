package decide

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// This file frees what a receipt holds.

// maxOpen bounds how long the estimate of a Take counts as open, as it may never be settled.
const maxOpen = time.Minute

// Release frees what is held of these kinds, once.
func (r *Receipt) Release(kinds Kind) {
	r.release(kinds, func(int, *entry) bool { return true })
}

func (r *Receipt) release(kinds Kind, match matcher) {
	if r == nil {
		return
	}
	var room [2]entry
	closed := r.close(room[:0], kinds, match)
	for i := range closed {
		e := &closed[i]
		if e.kind == Callbacks {
			defer e.callback() // each runs, even if another panics
			continue
		}
		r.books.countSlots(e, -1)
		r.books.counters.Release(e.charge, e.total)
		if e.timer != nil {
			e.timer.Stop()
		}
	}
	for i := range closed {
		if closed[i].kind == OpenCharges {
			r.books.notices.afterChange(r, closed[i].tier)
		}
	}
}

// close notes the matching entries as released, and appends them.
func (r *Receipt) close(closed []entry, kinds Kind, match matcher) []entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range r.entries {
		e := &r.entries[i]
		if !e.closed && e.kind&kinds != 0 && match(i, e) {
			e.closed = true
			closed = append(closed, *e)
			if e.kind == OpenCharges {
				r.noteFinal(e.tier)
			}
		}
	}
	if r.stopWatching != nil && !r.holds(AllHeld) { // or a long-lived context would keep the receipt
		r.stopWatching()
		r.stopWatching = nil
	}
	return closed
}

// noteFinal notes, under the lock, that a tier's charge has stopped being open.
func (r *Receipt) noteFinal(tier *rules.Tier) {
	for i := range r.entries {
		if e := &r.entries[i]; e.kind == units && e.tier == tier {
			e.charge.FinalSince = r.books.counters.MomentAt(r.books.now() + e.skew)
		}
	}
}

// closeLastIn releases the latest entry, an open charge, after a time.
func (r *Receipt) closeLastIn(wait time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := len(r.entries) - 1
	r.entries[last].timer = r.books.clock.AfterFunc(wait, func() {
		r.release(OpenCharges, func(i int, _ *entry) bool { return i == last })
	})
}

// ReleaseWith is for a decision that no middleware sees to its end. It frees what the
// receipt holds when ctx ends.
func (r *Receipt) ReleaseWith(ctx context.Context) {
	if ctx.Done() == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.holds(AllHeld) {
		r.stopWatching = context.AfterFunc(ctx, func() { r.Release(AllHeld) })
	}
}

// CloseCharges makes the named policies' charges, or all, final for other requests.
func (r *Receipt) CloseCharges(names []string) {
	r.release(OpenCharges, func(_ int, e *entry) bool { return e.named(names) })
}
