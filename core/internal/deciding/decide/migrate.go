package decide

import (
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/store"
)

// The first release counted each method of a route apart, also where there is now
// one counter for all. The request that opens such a counter moves their use into it.

// formerCounters returns the counters that a client's current one replaces.
func formerCounters(e *Engine, c *Client, b *rules.Binding, t *rules.Tier, lookup Lookup) (ops []store.Op) {
	if !b.Policy.ByEndpoint() || e.store.Memory != nil { // memory outlasts no upgrade
		return nil
	}
	former, endpoint := *b, *c.EndpointOf(b)
	former.Endpoint = &endpoint
	for _, endpoint.ID = range endpoint.Formerly {
		if k, err := appendKey(nil, c, &former, lookup, e.log); err == nil {
			ops = append(ops, store.Op{Counter: counterOf(c, &former, t, &Decision{}, nil), Key: k, Policy: &b.Policy.Stored, Rule: t.Counted})
		}
	}
	return ops
}

// migrate reports whether it has added to a counter of a call that was just
// charged. The call is then refunded, and has to be sent again.
func migrate(e *Engine, c *Client, limits []rules.Binding, lookup Lookup, call *call) (moved bool) {
	if !call.passed() {
		return false
	}
	for i := range call.policies {
		op, ch := &call.ops[i], &call.checks[i]
		if ch.Source != FromStore || ch.Used() != op.Cost || op.Rule.Algorithm.Adjust == nil || call.isHeld(i) || e.now()-e.started > lifetime(op.Rule) {
			continue
		}
		for j := range limits {
			if limits[j].Policy == ch.Tier.Policy {
				moved = moveUse(e, c, formerCounters(e, c, &limits[j], ch.Tier, lookup), op) || moved
			}
		}
	}
	if moved {
		call.cancel()
	}
	return moved
}

// lifetime is how long an engine looks for former counters, as by then all have expired.
func lifetime(r *algorithm.Rule) int64 {
	if r.Algorithm.HasLockout {
		return r.MaxLockout
	}
	return r.Interval * (2 + r.Capacity/r.Limit)
}

// moveUse leaves in to.Outcome the stamp by which its own charge can be refunded.
func moveUse(e *Engine, c *Client, from []store.Op, to *store.Op) bool {
	if len(from) == 0 || !e.store.Apply(c.Context, store.Peek, from) {
		return false
	}
	rule, move := *to.Rule, *to
	move.Rule, move.Cost, move.Stamp = &rule, 0, to.Outcome.Stamp
	var ends int64
	for _, op := range from {
		move.Cost, ends = move.Cost+rule.Capacity-op.Outcome.Remaining, max(ends, op.Now+op.Outcome.Reset)
	}
	if move.Cost == 0 {
		return false
	}
	if rule.Algorithm == algorithm.FixedWindow { // the use is over when it would have been
		rule.Ends = [3]int64{ends, ends, ends + 2*rule.Interval}
	}
	moves := []store.Op{move}
	if e.apply(c.Context, FromStore, store.Adjust, moves) {
		to.Outcome.Stamp = moves[0].Outcome.Stamp
		e.store.Apply(c.Context, store.Reset, from)
	}
	return true
}
