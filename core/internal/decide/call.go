package decide

import (
	"context"
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit/core/internal/rules"
	"github.com/ratelimit/ratelimit/core/store"
)

// call is the ops of one stage on their way to the store and back. The store's
// interface would move them to the heap, so calls are pooled (TestAllocations).
type call struct {
	engine *Engine
	ctx    context.Context
	// ops and checks run in parallel.
	ops    []store.Op
	checks []Check
	keys   []byte
	// doomed says that the stage cannot pass whatever the store says, so nothing
	// may be charged.
	doomed bool
	// nets says that there are safety nets, and formerly that a counter may replace others.
	nets, formerly bool
}

var calls = sync.Pool{New: func() any { return new(call) }}

func newCall(ctx context.Context, e *Engine) *call {
	c, _ := calls.Get().(*call)
	*c = call{engine: e, ctx: ctx, ops: c.ops[:0], checks: c.checks[:0], keys: c.keys[:0]}
	return c
}

func (c *call) release() {
	c.ctx = nil
	calls.Put(c)
}

// keySpace returns room for the key that add gets next.
func (c *call) keySpace() []byte {
	const usual = 128
	if cap(c.keys)-len(c.keys) < usual {
		c.keys = make([]byte, 0, 2*cap(c.keys)+usual)
	}
	return c.keys[len(c.keys):]
}

func (c *call) add(t *rules.Tier, counter uint64, key []byte, cost int64, refundable bool) {
	c.keys = c.keys[:min(len(c.keys)+len(key), cap(c.keys))]
	ch := Check{Tier: t, counter: counter}
	if cost > t.Rule.Capacity {
		ch.state, cost, c.doomed = neverFits, 0, c.doomed || !t.Policy.Shadow
	}
	c.nets = c.nets || t.Policy.SafetyNet
	c.checks, c.ops = append(c.checks, ch), append(c.ops, store.Op{})
	op := &c.ops[len(c.ops)-1]
	op.Counter, op.Key, op.Policy, op.Rule = counter, key, &t.Policy.Stored, &t.Rule
	op.Cost, op.Shadow, op.Refundable = cost, t.Policy.Shadow, refundable
}

func (c *call) has(p *rules.Policy) bool {
	return slices.ContainsFunc(c.checks, func(ch Check) bool { return ch.Tier.Policy == p })
}

// send gets each check its answer. Only a bug is returned.
func (c *call) send(verb store.Verb) error {
	for i := range c.checks {
		c.checks[i].Source = FromNobody
	}
	if c.nets {
		c.askSafetyNets()
	}
	if c.doomed {
		verb = store.Peek
	}
	if len(c.ops) == 0 || c.ask(FromStore, verb, c.pending()) {
		return nil
	}
	return c.storeFailed(verb)
}

// askSafetyNets keeps only those that are used up. They are charged elsewhere.
func (c *call) askSafetyNets() {
	for i, ch := range slices.Backward(c.checks) {
		if !ch.Tier.Policy.SafetyNet {
			continue
		}
		if c.ask(FromNet, store.Peek, []int{i}); c.checks[i].Refuses() {
			c.doomed = true
		} else {
			c.ops, c.checks = slices.Delete(c.ops, i, i+1), slices.Delete(c.checks, i, i+1)
		}
	}
}

// pending returns the ops that the store has to answer, or nil if that is all.
func (c *call) pending() []int {
	if !c.nets || !c.doomed {
		return nil
	}
	return c.where(func(ch *Check, _ *store.Op) bool { return ch.Source == FromNobody })
}

func (c *call) all() []int { return c.where(func(*Check, *store.Op) bool { return true }) }

// where returns the indexes of the ops that match, and never nil.
func (c *call) where(match func(*Check, *store.Op) bool) []int {
	indexes := make([]int, 0, len(c.ops))
	for i := range c.ops {
		if match(&c.checks[i], &c.ops[i]) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// ask applies some ops, or with nil all, and reports whether they were answered.
func (c *call) ask(source Source, verb store.Verb, some []int) (answered bool) {
	if some == nil {
		answered = c.engine.apply(c.ctx, source, verb, c.ops)
		for i := 0; answered && i < len(c.ops); i++ {
			c.checks[i].answer(&c.ops[i], source)
		}
		return answered
	}
	ops := make([]store.Op, len(some))
	for n, i := range some {
		ops[n] = c.ops[i]
	}
	answered = len(ops) == 0 || c.engine.apply(c.ctx, source, verb, ops)
	for n, i := range some {
		if c.ops[i] = ops[n]; answered {
			c.checks[i].answer(&ops[n], source)
		}
	}
	return answered
}

// record adds the checks to a decision.
func (c *call) record(d *Decision) {
	for i := range c.checks {
		*d.push() = c.checks[i]
	}
}
