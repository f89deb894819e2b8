package memstore

import (
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

// TakeKnown is the engine's shortcut: Apply for a lone Take on a counter that
// exists, by an algorithm that keeps no log and cannot panic.
func (c *counters) TakeKnown(p *store.Policy, hash uint64, rule *algorithm.Rule, cost int64) (free, reset, wait, stamp, now int64, allowed, known bool) {
	s := c.groupOf(p).shardOf(hash)
	s.Lock()
	slot := s.find(hash)
	if slot == nil {
		s.Unlock()
		return 0, 0, 0, 0, 0, false, false
	}
	now = c.now()
	// An open fixed window with room for two such requests only has to count.
	if w := &slot.record; rule.Algorithm == algorithm.FixedWindow && now < w.Time && w.Count+2*cost <= rule.Limit && (rule.Ends[1] == 0 || rule.Ends[1] == w.Time) {
		w.Count += cost
		free, reset, stamp, allowed = rule.Limit-w.Count, w.Time-now, w.Time, true
		slot.rank = slot.rank.withShare(shareUsed(rule, free))
		s.note(slot.rank)
	} else {
		out := rule.Algorithm.Step(rule, algorithm.State{Record: *w}, now, cost)
		s.update(slot, rule, &out)
		free, reset, wait, stamp, allowed = out.Remaining-out.Debt, out.Reset, out.Wait, out.Stamp, out.Allowed
	}
	s.Unlock()
	return free, reset, wait, stamp, now, allowed, true
}

// Stored is Peek.
func (c *counters) Stored(ops []store.Op) {
	c.change(ops, store.Peek, func(now int64) { store.Compute(store.Peek, ops, now) })
}
