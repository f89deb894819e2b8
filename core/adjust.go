package core

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"

	"github.com/ratelimit/ratelimit/core/internal/rate"
	"github.com/ratelimit/ratelimit/core/store"
)

// hold is a charge that may still change.
type hold struct {
	policy *policy
	check  int
	op     store.Op
	// total is all that was charged, and current the part of it that is in the
	// window of op.Stamp. Only that part can come back.
	total, current int64
	local          bool
	// provisional marks an after-auth policy that was charged by address.
	provisional bool
	// ending is the middleware that applies countStatus.
	ending *Ending
}

// hold remembers the charges of a call that may have to change.
func (f *flow) hold(c *call, all bool) {
	for i := range c.ops {
		ch, op := f.decision.at(c.checks[i]), &c.ops[i]
		p := ch.tier.policy
		provisional := p.afterAuth && !f.identified
		if ch.state != admitted || p.algorithm.Adjust == nil || !all && !provisional && !p.adjustable() {
			continue
		}
		h := hold{policy: p, check: c.checks[i], total: op.Cost, current: op.Cost, local: c.local, provisional: provisional}
		h.op = store.Op{Counter: op.Counter, Key: slices.Clone(op.Key), Rule: op.Rule, Stamp: op.Outcome.Stamp, Shadow: op.Shadow}
		if len(p.spec.CountStatus) > 0 {
			h.ending = f.end()
		}
		f.holds = append(f.holds, h)
	}
}

// Counts reports whether a response with this status keeps its charge.
func (p *Policy) Counts(status int) bool {
	if len(p.CountStatus) == 0 {
		return true
	}
	code := strconv.Itoa(status)
	return slices.ContainsFunc(p.CountStatus, func(listed string) bool {
		return listed == code || listed[0] == code[0] && listed[1] > '9' // a class, such as 4xx
	})
}

// refund returns the matching charges for good.
func (f *flow) refund(match func(*hold) bool) {
	if len(f.holds) == 0 {
		return
	}
	if err := f.adjust(0, match); err != nil {
		f.engine.log.seldom(slog.LevelWarn, "refund", "", "ratelimit: a refund failed, so its charge stands", slog.Any("error", err))
	}
	f.holds = slices.DeleteFunc(f.holds, func(h hold) bool {
		if !match(&h) {
			return false
		}
		if h.provisional && f.identified {
			f.decision.at(h.check).state = withdrawn
		}
		return true
	})
}

// adjust brings the matching charges to a new total, in the stores that took them.
func (f *flow) adjust(total int64, match func(*hold) bool) (err error) {
	for _, local := range [...]bool{false, true} {
		var changed []*hold
		var ops []store.Op
		for i := range f.holds {
			h := &f.holds[i]
			if h.op.Cost = max(total-h.total, -h.current); h.local == local && h.op.Cost != 0 && match(h) {
				changed, ops = append(changed, h), append(ops, h.op)
			}
		}
		if len(ops) == 0 {
			continue
		}
		failure := f.engine.store.apply(f.ctx, store.Adjust, ops, local)
		for i, h := range changed {
			// After a failure the outcome is unknown, and is never sent again.
			h.total, h.current = total, h.current+ops[i].Cost
			if stamp := ops[i].Outcome.Stamp; failure == nil && stamp != h.op.Stamp {
				h.op.Stamp, h.current = stamp, max(ops[i].Cost, 0)
			}
		}
		if failure != nil {
			f.chargeLocally(changed, ops, failure)
		}
		err = errors.Join(err, failure)
	}
	return err
}

// chargeLocally keeps an extra charge that the store could not take, if the
// next request is going to be counted locally.
func (f *flow) chargeLocally(holds []*hold, ops []store.Op, failure error) {
	for i, h := range holds {
		if ops[i].Cost > 0 && !h.local && (h.policy.onFailure == FailLocal || errors.Is(failure, store.ErrFull)) {
			_ = f.engine.store.apply(f.ctx, store.Adjust, ops[i:i+1], true) // the caller hears of the first failure
		}
	}
}

// Settle reports a request's real cost to its policies with settle, or to those
// named. It may be called again with a new total, and after the client has left.
// ctx is the request's context. Applications call their adapter's Settle.
func Settle(ctx context.Context, cost int64, policies ...string) (err error) {
	if cost < 0 || cost > rate.MaxLimit {
		return fmt.Errorf("ratelimit: cannot settle a cost of %d; use 0 to 10^12", cost)
	}
	for v := lastVisit(ctx); v != nil; v = v.outer {
		if v.flow.engine.visitOf(ctx) != v {
			continue // that of the request which sent this one
		}
		v.mu.Lock()
		err = errors.Join(err, v.flow.settle(cost, policies))
		v.mu.Unlock()
	}
	return err
}

func (f *flow) settle(cost int64, names []string) error {
	for _, name := range names {
		known := f.rules.named[name] != nil && f.rules.named[name].spec.Settle ||
			slices.ContainsFunc(f.holds, func(h hold) bool { return h.policy.name == name && h.policy.spec.Settle })
		if !known && f.visit.outer == nil && len(f.holds) > 0 {
			return fmt.Errorf("ratelimit: cannot settle %q; name a policy that has settle: true", name)
		}
	}
	err := f.adjust(cost, func(h *hold) bool {
		return h.policy.spec.Settle && (len(names) == 0 || slices.Contains(names, h.policy.name))
	})
	if err != nil {
		return fmt.Errorf("ratelimit: settling: %w", err)
	}
	return nil
}
