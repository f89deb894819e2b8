package memstore

import (
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

// TakeKnown is the engine's shortcut: Apply for a lone Take on a counter that exists,
// by an algorithm that keeps no log and cannot panic. free is below zero in debt. The
// numbers come back one by one, as a struct of them would be copied through memory.
func (c *counters) TakeKnown(p *store.Policy, hash uint64, rule *algorithm.Rule, cost int64) (known, allowed bool, free, reset, wait, stamp, now int64) {
	s := c.groupOf(p).shardOf(hash)
	s.Lock()
	e := s.find(hash)
	if e == nil {
		s.Unlock()
		return false, false, 0, 0, 0, 0, 0
	}
	now = c.now()
	if w := &e.record; onlyCounts(rule, w, now, cost) {
		w.Count += cost
		free = rule.Limit - w.Count
		stamp = w.Time
		e.rank = e.rank.withShare(shareUsed(rule, free))
		s.note(e.rank)
		s.Unlock()
		return true, true, free, stamp - now, 0, stamp, now
	}
	var state algorithm.State
	if !e.rank.expired(now) { // as in load
		state.Record = e.record
	}
	out := rule.Algorithm.Step(rule, state, now, cost)
	s.update(e, rule, &out)
	s.Unlock()
	return true, out.Allowed, out.Remaining - out.Debt, out.Reset, out.Wait, out.Stamp, now
}

// onlyCounts reports whether a step has nothing to do but add the cost: the fixed
// window is open, keeps its end, and has room for this request and the next.
func onlyCounts(rule *algorithm.Rule, w *algorithm.Record, now, cost int64) bool {
	keepsItsEnd := rule.Ends[1] == 0 || rule.Ends[1] == w.Time
	return rule.Algorithm == algorithm.FixedWindow && now < w.Time && keepsItsEnd && w.Count+2*cost <= rule.Limit
}
