package memstore

import (
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

// TakeKnown is the engine's shortcut: Apply for a lone Take on a counter that
// exists, by an algorithm that keeps no log and cannot panic.
func (c *counters) TakeKnown(p *store.Policy, hash uint64, rule *algorithm.Rule, cost int64) (res algorithm.Result, debt, now int64, known bool) {
	s := c.groupOf(p).shardOf(hash)
	s.Lock()
	defer s.Unlock()
	e := s.find(hash)
	if e == nil {
		return res, 0, 0, false
	}
	now = c.now()
	if w := &e.record; onlyCounts(rule, w, now, cost) {
		w.Count += cost
		res = algorithm.Result{Allowed: true, Remaining: rule.Limit - w.Count, Reset: w.Time - now, Stamp: w.Time}
		e.rank = e.rank.withShare(shareUsed(rule, res.Remaining))
		s.note(e.rank)
		return res, 0, now, true
	}
	out := rule.Algorithm.Step(rule, algorithm.State{Record: e.record}, now, cost)
	s.update(e, rule, &out)
	return out.Result, out.Debt, now, true
}

// onlyCounts reports whether a step has nothing to do but add the cost: the fixed
// window is open, keeps its end, and has room for this request and the next.
func onlyCounts(rule *algorithm.Rule, w *algorithm.Record, now, cost int64) bool {
	keepsItsEnd := rule.Ends[1] == 0 || rule.Ends[1] == w.Time
	return rule.Algorithm == algorithm.FixedWindow && now < w.Time && keepsItsEnd && w.Count+2*cost <= rule.Limit
}
