package decide

import (
	"errors"
	"log/slog"

	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/store"
)

// charge is what one policy was paid.
type charge struct {
	tier   *rules.Tier
	line   uint64
	op     store.Op
	source Source
	// check is the index in the decision.
	check int
	// total is all that was charged, and current the part of it that is in the
	// window of op.Stamp. Only that part can come back. told is the latest total asked for.
	total, current, told         int64
	provisional, settled, closed bool
	keySpace                     [32]byte
}

func (r *Receipt) addCharge(ch *Check, op *store.Op, index int, provisional bool) {
	if ch.state != admitted || ch.Source == FromNobody {
		return
	}
	c := &charge{tier: ch.Tier, line: ch.Hash, source: ch.Source, check: index, total: op.Cost, current: op.Cost, told: op.Cost, provisional: provisional}
	c.op = store.Op{Counter: op.Counter, Key: append(c.keySpace[:0], op.Key...), Policy: op.Policy, Rule: op.Rule, Stamp: op.Outcome.Stamp, Shadow: op.Shadow}
	if r.charges == nil {
		r.charges = r.chargeSpace[:0]
	}
	r.charges = append(r.charges, c)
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
		changed, ops, deltas := r.change(total, final, func(ch *charge) bool { return ch.source == source && match(ch) })
		if len(ops) == 0 {
			continue
		}
		r.engine.apply(r.ctx, source, store.Adjust, ops)
		r.followStamps(changed, ops)
		err = errors.Join(err, guard.Failure(ops))
		for i, ch := range changed {
			if r.origin != nil {
				r.tellChange(ch, &ops[i], deltas[i])
			}
			if ops[i].Cost < 0 {
				r.engine.queue.Wake(ch.line)
			}
			// The next request is going to be counted locally, and should meet this debt.
			if op := ops[i]; op.Err != nil && op.Cost > 0 && failureMode(ch.tier.Policy, op.Err) == rules.FailLocal {
				r.engine.catchUp(r.ctx, []store.Op{op})
				r.engine.apply(r.ctx, FromLocal, store.Adjust, []store.Op{op})
			}
		}
	}
	return err
}

// change notes the new totals at once: after a failure the outcome is unknown,
// so no op is ever sent again.
func (r *Receipt) change(total int64, final bool, match func(*charge) bool) (changed []*charge, ops []store.Op, deltas []int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, ch := range r.charges {
		if ch.closed || ch.tier.Policy.Algorithm.Adjust == nil || !match(ch) {
			continue
		}
		op := ch.op
		if op.Cost, ch.closed = max(total-ch.total, -ch.current), final; op.Cost != 0 {
			ch.total, ch.current = total, ch.current+op.Cost
		}
		if op.Cost != 0 || total != ch.told {
			changed, ops, deltas, ch.told = append(changed, ch), append(ops, op), append(deltas, total-ch.told), total
		}
	}
	return changed, ops, deltas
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
