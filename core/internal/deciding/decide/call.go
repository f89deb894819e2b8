package decide

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/store"
)

// call is the ops of one stage on their way to the store and back. The store's
// interface would move them to the heap, so calls are pooled (TestAllocations).
type call struct {
	engine *Engine
	ctx    context.Context
	anchor time.Time
	// ops and checks run in parallel: the policies' own, then those of their bans, and
	// then the markers that count their open charges. owners has whose the later ones are.
	ops                   []store.Op
	checks                []Check
	policies, firstMarker int
	owners                []int
	keys                  []byte
	// claims has, on a shared store, one for each slot and marker of the latest attempt.
	claims []lease.Claim
	// doomed says that the stage cannot pass whatever the store says, so nothing
	// may be charged. failed says that the store failed in the latest attempt.
	doomed, failed bool
	// These say that there is a safety net, a policy that may be waited for, something
	// to hold until the request ends, a counter that may replace others, and one to prefetch.
	nets, waits, holds, formerly, prefetches bool
}

var calls = sync.Pool{New: func() any { return new(call) }}

func newCall(ctx context.Context, e *Engine) *call {
	c, _ := calls.Get().(*call)
	*c = call{engine: e, ctx: ctx, ops: c.ops[:0], checks: c.checks[:0], keys: c.keys[:0], owners: c.owners[:0], claims: c.claims[:0]}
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
	p := t.Policy
	c.keys = c.keys[:min(len(c.keys)+len(key), cap(c.keys))]
	c.checks, c.ops = append(c.checks, Check{Tier: t, counter: counter, Hash: keyhash.Of(counter, key), Cost: cost}), append(c.ops, store.Op{})
	if cost > t.Counted.Capacity {
		c.checks[len(c.checks)-1].state, cost, c.doomed = neverFits, 0, c.doomed || !p.Shadow
	}
	c.nets, c.waits, c.holds = c.nets || p.SafetyNet, c.waits || p.Waits, c.holds || p.Concurrent
	c.prefetches = c.prefetches || p.Spec.Prefetch
	op := &c.ops[len(c.ops)-1]
	op.Counter, op.Key, op.Policy, op.Rule = counter, key, &p.Stored, t.RuleFor(&c.anchor, c.engine.now)
	op.Cost, op.Shadow, op.Refundable = cost, p.Shadow, refundable
}

func (c *call) has(p *rules.Policy) bool {
	return slices.ContainsFunc(c.checks, func(ch Check) bool { return ch.Tier.Policy == p })
}

// complete follows the last add.
func (c *call) complete(mode Mode) {
	if c.nets {
		c.askSafetyNets()
	}
	c.policies = len(c.ops)
	for i := range c.policies {
		if t := c.checks[i].Tier; len(t.Policy.Spec.Ban) > 0 && !t.Soft {
			c.addBan(i)
		}
	}
	c.firstMarker = len(c.ops)
	for i := range c.policies {
		// Nothing tells the status of a Take, so only an estimate leaves it open.
		if p := c.checks[i].Tier.Policy; p.Open && !p.Shadow && !c.checks[i].Tier.Soft && c.engine.marks && (mode == InMiddleware || mode != Replaying && p.Spec.Settle) {
			c.addMarker(i)
		}
	}
}

// send gets each check its answer. Only a bug is returned.
func (c *call) send(verb store.Verb) (err error) {
	var pending []int
	if c.doomed {
		verb, pending = store.Peek, c.stored()
	}
	if c.failed = len(c.ops) > 0 && !c.ask(FromStore, verb, pending); c.failed {
		err = c.storeFailed(verb)
	}
	c.applyBans()
	return err
}

// owner returns the index of the policy that an op is for.
func (c *call) owner(i int) int {
	if i < c.policies {
		return i
	}
	return c.owners[i-c.policies]
}

// passed reports whether no policy stands in the request's way.
func (c *call) passed() bool {
	return !slices.ContainsFunc(c.checks[:c.policies], func(ch Check) bool { return ch.Violated() || ch.state == unavailable })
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

// stored returns the indexes of the ops that are the store's to answer, and never nil.
func (c *call) stored() []int {
	indexes := make([]int, 0, len(c.ops))
	for i := range c.ops {
		if c.checks[i].Source != FromNet {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// ask applies some ops, or with nil all, and reports whether they were answered.
func (c *call) ask(source Source, verb store.Verb, some []int) (answered bool) {
	if some == nil {
		if c.prefetches && verb == store.Take && c.engine.store.Memory == nil && !c.engine.store.Closed() {
			answered = c.engine.advances.Take(c.ctx, c.ops, c.prefetchable)
		} else {
			answered = c.engine.apply(c.ctx, source, verb, c.ops)
		}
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

// prefetchable returns the hash of an op that may be charged in advance, or zero.
func (c *call) prefetchable(i int) uint64 {
	if ch := &c.checks[i]; ch.Tier.Policy.Spec.Prefetch && !ch.Tier.Soft && c.ops[i].Cost > 0 {
		return ch.Hash
	}
	return 0
}

// record adds the checks to a decision.
func (c *call) record(d *Decision) {
	for i := range c.policies {
		*d.push() = c.checks[i]
	}
}
