package decide

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit/core/internal/guard"
	"github.com/ratelimit/ratelimit/core/internal/rules"
	"github.com/ratelimit/ratelimit/core/store"
)

// Receipt is what a decision has left open: charges that may still be refunded or
// settled, and what own limiters want released. It is safe for concurrent use,
// and a nil Receipt has nothing.
type Receipt struct {
	engine *Engine
	ctx    context.Context
	// response is the rejection that an own limiter wants sent.
	response http.Handler

	mu      sync.Mutex
	charges []*charge
	done    []func()
}

// charge is what one policy was paid.
type charge struct {
	policy *rules.Policy
	op     store.Op
	source Source
	// check is the index in the decision.
	check int
	// total is all that was charged, and current the part of it that is in the
	// window of op.Stamp. Only that part can come back.
	total, current      int64
	provisional, closed bool
}

// keepOpen puts on the receipt those charges of a call that may have to change.
func (d *Decision) keepOpen(e *Engine, c *Client, limits []rules.Binding, call *call) {
	limiters := slices.ContainsFunc(limits, func(b rules.Binding) bool { return b.Policy.Limiter != nil })
	for i := range call.checks {
		p := call.checks[i].Tier.Policy
		if forNow := provisional(c, p) && e.mounts.AfterAuth.Load(); limiters || p.Open || forNow {
			d.openReceipt(e, c).add(&call.checks[i], &call.ops[i], d.Stage()+i, forNow)
		}
	}
}

func (d *Decision) openReceipt(e *Engine, c *Client) *Receipt {
	if d.receipt == nil {
		d.receipt = &Receipt{engine: e, ctx: c.Context}
	}
	return d.receipt
}

func (r *Receipt) add(ch *Check, op *store.Op, index int, provisional bool) {
	if p := ch.Tier.Policy; ch.state == admitted && p.Algorithm.Adjust != nil {
		r.charges = append(r.charges, &charge{
			policy: p, source: ch.Source, check: index, total: op.Cost, current: op.Cost, provisional: provisional,
			op: store.Op{Counter: op.Counter, Key: slices.Clone(op.Key), Policy: op.Policy, Rule: op.Rule, Stamp: op.Outcome.Stamp, Shadow: op.Shadow},
		})
	}
}

// Response returns the rejection that an own limiter wants sent, or nil.
func (r *Receipt) Response() http.Handler {
	if r == nil {
		return nil
	}
	return r.response
}

// NeedsStatus reports whether RefundByStatus has anything to do.
func (r *Receipt) NeedsStatus() bool {
	return r != nil && slices.ContainsFunc(r.charges, func(ch *charge) bool { return len(ch.policy.Spec.CountStatus) > 0 })
}

// RefundByStatus returns the charges that a response with this status does not keep.
func (r *Receipt) RefundByStatus(status int) {
	r.refund(func(ch *charge) bool { return !ch.policy.Counts(status) })
}

// Withdraw refunds what these policies were charged by address, so that they can
// be charged by identity, and notes that in the request's decision.
func (r *Receipt) Withdraw(limits []rules.Binding, d *Decision) {
	r.refund(func(ch *charge) bool {
		again := ch.provisional && slices.ContainsFunc(limits, func(b rules.Binding) bool { return b.Policy == ch.policy })
		if again && ch.check < d.Len() {
			d.At(ch.check).state = withdrawn
		}
		return again
	})
}

// Settle brings the charges of the policies with settle, or of those named, to a
// new total. It returns the names of the policies that it found.
func (r *Receipt) Settle(total int64, names []string) (found []string, err error) {
	err = r.adjust(total, false, func(ch *charge) bool {
		match := ch.policy.Spec.Settle && (len(names) == 0 || slices.Contains(names, ch.policy.Name))
		if match {
			found = append(found, ch.policy.Name)
		}
		return match
	})
	return found, err
}

// Release calls what own limiters want done when the request ends, once.
func (r *Receipt) Release() {
	if r == nil {
		return
	}
	r.mu.Lock()
	done := r.done
	r.done = nil
	r.mu.Unlock()
	for _, release := range done {
		defer release() // each runs, even if another panics
	}
}

// refund returns the matching charges for good.
func (r *Receipt) refund(match func(*charge) bool) {
	if err := r.adjust(0, true, match); err != nil {
		r.engine.log.Seldom(slog.LevelWarn, "", "a refund failed, so its charge stands", slog.Any("error", err))
	}
}

// adjust brings the matching charges to a new total, in the stores that took them.
func (r *Receipt) adjust(total int64, final bool, match func(*charge) bool) (err error) {
	if r == nil {
		return nil
	}
	for _, source := range [...]Source{FromStore, FromLocal} {
		changed, ops := r.change(total, final, func(ch *charge) bool { return ch.source == source && match(ch) })
		if len(ops) == 0 {
			continue
		}
		r.engine.apply(r.ctx, source, store.Adjust, ops)
		r.followStamps(changed, ops)
		err = errors.Join(err, guard.Failure(ops))
		for i, ch := range changed {
			// The next request is going to be counted locally, and should meet this debt.
			if op := ops[i]; op.Err != nil && op.Cost > 0 && failureMode(ch.policy, op.Err) == rules.FailLocal {
				r.engine.catchUp(r.ctx, []store.Op{op})
				r.engine.apply(r.ctx, FromLocal, store.Adjust, []store.Op{op})
			}
		}
	}
	return err
}

// change notes the new totals at once: after a failure the outcome is unknown,
// so no op is ever sent again.
func (r *Receipt) change(total int64, final bool, match func(*charge) bool) (changed []*charge, ops []store.Op) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, ch := range r.charges {
		if ch.closed || !match(ch) {
			continue
		}
		op := ch.op
		if op.Cost, ch.closed = max(total-ch.total, -ch.current), final; op.Cost != 0 {
			ch.total, ch.current = total, ch.current+op.Cost
			changed, ops = append(changed, ch), append(ops, op)
		}
	}
	return changed, ops
}

// followStamps notes the charges whose window was over, so that an extra charge
// went to a later one.
func (r *Receipt) followStamps(changed []*charge, ops []store.Op) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, ch := range changed {
		if stamp := ops[i].Outcome.Stamp; ops[i].Err == nil && stamp != ch.op.Stamp {
			ch.op.Stamp, ch.current = stamp, max(ops[i].Cost, 0)
		}
	}
}
