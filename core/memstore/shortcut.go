package memstore

import (
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

// TakeKnown is the engine's shortcut: Apply for a lone Take on a counter that
// exists, by an algorithm that keeps no log and cannot panic.
func (c *counters) TakeKnown(p *store.Policy, hash uint64, rule *algorithm.Rule, cost int64) (remaining, reset, wait, now int64, allowed, known bool) {
	s := c.groupOf(p).shardOf(hash)
	s.Lock()
	slot := s.find(hash)
	if slot == nil {
		s.Unlock()
		return 0, 0, 0, 0, false, false
	}
	now = c.now()
	// An open fixed window with room for two such requests only has to count.
	if w := &slot.record; rule.Algorithm == algorithm.FixedWindow && now < w.Time && w.Count+2*cost <= rule.Limit {
		w.Count += cost
		remaining, reset, allowed = rule.Limit-w.Count, w.Time-now, true
		slot.rank = slot.rank.withShare(shareUsed(rule, remaining))
		s.note(slot.rank)
	} else {
		out := rule.Algorithm.Step(rule, algorithm.State{Record: *w}, now, cost)
		s.update(slot, rule, &out)
		remaining, reset, wait, allowed = out.Remaining, out.Reset, out.Wait, out.Allowed
	}
	s.Unlock()
	return remaining, reset, wait, now, allowed, true
}

// Stored is Peek.
func (c *counters) Stored(ops []store.Op) {
	c.change(ops, store.Peek, func(now int64) { store.Compute(store.Peek, ops, now) })
}
