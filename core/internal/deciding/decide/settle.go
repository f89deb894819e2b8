package decide

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// This file changes the charges on a receipt. Settling and refunding are one
// operation, adjust: a refund brings a charge to zero, for good.

// Settle brings the estimates on some receipts, or those named, to a new total.
// Naming what is on none of them is an error, and changes nothing.
func Settle(ctx context.Context, receipts []*Receipt, total int64, names []string) (err error) {
	if err := checkSettlement(receipts, total, names); err != nil {
		return err
	}
	for _, r := range receipts {
		err = errors.Join(err, r.adjust(ctx, total, func(_ int, e *entry) bool {
			matches := e.tier.Policy.Spec.Settle && e.named(names)
			if matches {
				e.noteSettled()
			}
			return matches
		}))
	}
	if err != nil {
		return fmt.Errorf("ratelimit: settling: %w", err)
	}
	return nil
}

func (e *entry) noteSettled() {
	e.settled = true
	if checked := &e.tier.Policy.SettleChecked; !checked.Load() { // all cores read it, so write it once
		checked.Store(true)
	}
}

func checkSettlement(receipts []*Receipt, total int64, names []string) error {
	if total < 0 || total > rate.MaxLimit {
		return fmt.Errorf("ratelimit: cannot settle a cost of %d; use 0 to 10^12", total)
	}
	canSettle := func(names ...string) bool {
		return slices.ContainsFunc(receipts, func(r *Receipt) bool { return r.canSettle(names...) })
	}
	const fix = "name a policy that has settle: true, and list it for this route or in this Take"
	for _, name := range names {
		if !canSettle(name) {
			return fmt.Errorf("ratelimit: cannot settle %q, which has charged no estimate here; %s", name, fix)
		}
	}
	if !canSettle() {
		return errors.New("ratelimit: there is nothing to settle, as no policy has charged an estimate here; " + fix)
	}
	return nil
}

// cancel gives back all that was charged, and releases all that is held.
func (r *Receipt) cancel(ctx context.Context) error {
	defer r.Release(AllHeld)
	if err := r.refund(ctx, func(int, *entry) bool { return true }); err != nil {
		return fmt.Errorf("ratelimit: cancelling: %w", err)
	}
	if tier, left := r.find((*entry).isStandingCharge); left {
		p := tier.Policy
		return fmt.Errorf("ratelimit: %q cannot be cancelled, as %s has no Adjust step; add one, or use another algorithm", p.Name, p.Algorithm.Name)
	}
	return nil
}

// RefundByStatus returns the charges that a response with this status does not keep. The
// others are final from now on, unless they are estimates.
func (r *Receipt) RefundByStatus(ctx context.Context, status int) {
	r.refundOrLog(ctx, func(_ int, e *entry) bool { return !e.tier.Policy.Counts(status) })
	r.release(OpenCharges, func(_ int, e *entry) bool { return !e.tier.Policy.Spec.Settle || !e.tier.Policy.Counts(status) })
}

// WarnOfUnsettled is for a request whose handler has succeeded and returned.
func (r *Receipt) WarnOfUnsettled() {
	for {
		tier, found := r.find((*entry).wasNeverSettled)
		if !found {
			return
		}
		tier.Policy.SettleChecked.Store(true)
		r.books.log.Once(slog.LevelWarn, tier.Policy.Name, "a handler succeeded without calling Settle, so this policy counts its estimate as the real cost; "+
			"call ratelimit.Settle before the handler returns, or remove settle from the policy")
	}
}

// wasNeverSettled reports whether an entry is an estimate of a policy that nobody has settled so far.
func (e *entry) wasNeverSettled() bool {
	return e.isStandingCharge() && e.tier.Policy.Spec.Settle && !e.tier.Policy.SettleChecked.Load()
}

// RefundEstimates is for a request whose handler will never run.
func (r *Receipt) RefundEstimates(ctx context.Context) {
	r.refundOrLog(ctx, func(_ int, e *entry) bool { return e.tier.Policy.Spec.Settle && !e.settled })
}

// UndoProvisional gives back what these policies were charged by address, so that they can
// be charged by identity.
func (r *Receipt) UndoProvisional(ctx context.Context, bindings []rules.Binding) {
	r.undo(ctx, func(_ int, e *entry) bool { return e.provisional && lists(bindings, e.tier.Policy) })
}

// undo refunds the matching charges, and frees the matching slots.
func (r *Receipt) undo(ctx context.Context, match matcher) {
	r.refundOrLog(ctx, match)
	r.release(Slots|OpenCharges, match)
}

func (r *Receipt) refundOrLog(ctx context.Context, match matcher) {
	if err := r.refund(ctx, match); err != nil {
		r.books.log.Seldom(slog.LevelWarn, "", "a refund failed, so its charge stands", slog.Any("error", err))
	}
}

func (r *Receipt) refund(ctx context.Context, match matcher) error {
	return r.adjust(ctx, 0, func(i int, e *entry) bool {
		e.closed = match(i, e)
		return e.closed
	})
}

// matcher picks entries. It is called under the receipt's lock.
type matcher func(index int, e *entry) bool

// change is one charge on its way to a new total.
type change struct {
	index int
	tier  *rules.Tier
	op    *counting.Op
	// asked is the difference that the caller asked for.
	asked int64
	// stillOpen says that the charge is counted as open.
	stillOpen bool
}

func opsOf(changes []change) []*counting.Op {
	ops := make([]*counting.Op, len(changes))
	for i, c := range changes {
		ops[i] = c.op
	}
	return ops
}

// adjust brings the matching charges to a new total.
func (r *Receipt) adjust(ctx context.Context, total int64, match matcher) error {
	if r == nil {
		return nil
	}
	changes := r.planChanges(total, match)
	if len(changes) == 0 {
		return nil
	}
	err := r.books.counters.Adjust(ctx, opsOf(changes))
	r.followWindows(changes)
	if r.origin != nil {
		for _, c := range changes {
			r.books.events.tellChange(*r.origin, c.tier, c.op, c.asked)
			if !c.stillOpen {
				r.books.notices.afterChange(r, c.tier)
			}
		}
	}
	return err
}

// planChanges notes the new totals at once, so that no change is made twice. Counting
// sees to it that each reaches the store.
func (r *Receipt) planChanges(total int64, match matcher) (changes []change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range r.entries {
		e := &r.entries[i]
		adjustable := e.isStandingCharge() && e.tier.Policy.Algorithm.Adjust != nil
		if !adjustable || !match(i, e) {
			continue
		}
		delta := max(total-e.total, -e.inWindow)
		if delta == 0 && total == e.asked {
			continue
		}
		op := e.charge.Change(delta)
		changes = append(changes, change{index: i, tier: e.tier, op: op, asked: total - e.asked, stillOpen: e.charge.FinalSince == counting.Moment{}})
		e.asked = total
		if delta != 0 {
			e.total = total
			e.inWindow += delta
		}
	}
	return changes
}

// followWindows notes the charges whose window was over, or has been reset. Only an extra
// charge can come back from those.
func (r *Receipt) followWindows(changes []change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range changes {
		e := &r.entries[c.index]
		if c.op.Answered() {
			e.used = c.op.Used()
		}
		if gone := e.charge.Follow(c.op); gone {
			e.inWindow = max(c.op.Cost, 0)
		}
	}
}
