package decide

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file has the end of a decision that Take or Wait made, which no middleware sees to.

// markedFor bounds how long the estimate of a Take counts as open, as it may never be settled.
const markedFor = time.Minute

// ReleaseWith frees what a decision holds when its context ends.
func ReleaseWith(ctx context.Context, d *Decision) {
	r := d.receipt
	if ctx.Done() == nil && !r.Holds(Markers) || !r.Holds(Slots|Markers) {
		return
	}
	stop := context.AfterFunc(ctx, func() { r.Release(All) })
	var timer interface{ Stop() bool }
	if r.Holds(Markers) {
		timer = r.engine.clock.AfterFunc(markedFor, func() {
			if r.Release(Markers); !r.Holds(Slots) {
				stop()
			}
		})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.done = append(r.done, func() {
		if stop(); timer != nil {
			timer.Stop()
		}
	})
}

// SettleTaken settles a decision's estimates, which are then no longer open.
func SettleTaken(d *Decision, total int64, names []string) error {
	if d.rules != nil && d.rules.Unlimited {
		return nil
	}
	r := d.receipt
	err := Settle([]*Receipt{r}, total, names)
	if err == nil {
		r.free(func(h hold) bool { return h.marker && (len(names) == 0 || slices.Contains(names, h.tier.Policy.Name)) })
		if !r.Holds(Slots | Markers) {
			r.Release(All)
		}
	}
	return err
}

// CancelTaken gives back all that a decision has charged and holds.
func CancelTaken(ctx context.Context, d *Decision) error {
	if !d.Allows() || d.engine == nil {
		return nil
	}
	// A Take in memory has no receipt, which would be its only allocation.
	if d.receipt == nil {
		for i := range d.Len() {
			ch := d.At(i)
			op := store.Op{Counter: keyhash.Keyless(ch.Hash), Policy: &ch.Tier.Policy.Stored, Rule: ch.Tier.Counted, Cost: ch.Cost}
			op.Outcome.Stamp = ch.stamp
			d.openReceipt(ctx).addCharge(ch, &op, i, false)
		}
	}
	err := d.receipt.Cancel()
	for i := range d.Len() {
		if p := d.At(i).Tier.Policy; p.Algorithm.Adjust == nil {
			return fmt.Errorf("ratelimit: %q cannot be cancelled, as %s has no Adjust step; add one, or use another algorithm", p.Name, p.Algorithm.Name)
		}
	}
	if err != nil {
		return fmt.Errorf("ratelimit: cancelling: %w", err)
	}
	return nil
}
