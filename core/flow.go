package core

import (
	"context"
	"log/slog"
	"net/http"
	"sync"

	"github.com/ratelimit/ratelimit/core/internal/clientip"
	"github.com/ratelimit/ratelimit/core/store"
)

// flow is one request, or one call of Take, on its way through the stages. It
// stays on the stack unless a visit has to carry it.
type flow struct {
	engine *Engine
	rules  *ruleset
	plan   *plan
	visit  *visit
	reach  *reach

	// These describe the stage under way.
	ctx      context.Context
	http     *http.Request
	endpoint *endpoint
	ending   *Ending

	address  clientip.Client
	identity Identity
	// cost is a Subject's, and overrides all others.
	cost int64

	addressKnown, identified, exemptIdentity, passedFirst bool

	decision Decision
	holds    []hold
}

// call is the ops of one stage. The store's interface would move them to the
// heap, so they are pooled (TestAllocations).
type call struct {
	ops []store.Op
	// checks holds, for each op, the index of its check in the decision.
	checks []int
	keys   []byte
	// local says that the ops go to the fallback in memory, and hopeless that a
	// cost can never fit, so nothing may change.
	local, hopeless bool
}

var calls = sync.Pool{New: func() any { return new(call) }}

func newCall() *call {
	c, _ := calls.Get().(*call)
	c.ops, c.checks, c.keys, c.local, c.hopeless = c.ops[:0], c.checks[:0], c.keys[:0], false, false
	return c
}

// charge runs one stage: it asks the store about all the policies at once, and
// then the own limiters. The answer is added to f.decision.
func (f *flow) charge(verb store.Verb, list []binding, rt *Route) error {
	d := &f.decision
	d.stage, d.headers = d.len(), f.rules.config.Headers
	if len(list) == 0 || f.exempt() || len(list) == 1 && verb == store.Take && f.shortcut(&list[0]) {
		return nil
	}
	return f.chargeAll(verb, list, rt)
}

func (f *flow) chargeAll(verb store.Verb, list []binding, rt *Route) error {
	d := &f.decision
	c, limiters := newCall(), false
	defer calls.Put(c)
	for i := range list {
		b := &list[i]
		if b.policy.limiter != nil {
			limiters = true
		} else if err := f.prepare(c, b, rt); err != nil && !f.forgiven(b.policy, err) {
			return err
		}
	}
	asked := verb
	if c.hopeless {
		asked = store.Peek
	}
	if err := f.ask(asked, c); err != nil {
		return err
	}
	if d.conclude(); verb == store.Peek {
		return nil
	}
	if d.allows() && f.visit != nil {
		f.hold(c, limiters)
		if limiters {
			if err := f.askLimiters(list); err != nil {
				return err
			}
		}
	}
	f.report(c)
	return nil
}

// prepare adds a policy's op to the call, unless the request skips the policy.
func (f *flow) prepare(c *call, b *binding, rt *Route) error {
	p := b.policy
	if f.skips(p) {
		return nil
	}
	t, cost := p.tierFor(f.identity.Plan), b.fixedCost()
	if p.hasFuncs {
		var err error
		if t, cost, err = f.applyFuncs(b, cost); err != nil {
			return err
		}
	}
	if t == nil {
		return nil
	}
	return f.addOp(c, b, t, costOr(f.cost, cost), rt)
}

func (f *flow) addOp(c *call, b *binding, t *tier, cost int64, rt *Route) error {
	p, start := b.policy, len(c.keys)
	keys, err := f.appendKey(c.keys, b, rt)
	if err != nil {
		return err
	}
	c.keys, c.checks = keys, append(c.checks, f.decision.len())
	counter := f.counterOf(b, t)
	ch := f.decision.push()
	ch.tier, ch.counter = t, counter
	if cost > t.rule.Capacity {
		ch.state, cost, c.hopeless = neverFits, 0, c.hopeless || !p.shadow
	}
	c.ops = append(c.ops, store.Op{})
	op := &c.ops[len(c.ops)-1]
	op.Counter, op.Key, op.Rule, op.Cost = counter, keys[start:], &t.rule, cost
	op.Shadow, op.Refundable = p.shadow, p.adjustable() || p.afterAuth && !f.identified || len(f.rules.config.Limiters) > 0
	return nil
}

// counterOf keeps apart two limits that start-up could not see together, such as
// a Limit on a group and one on its route, by their order in the request.
func (f *flow) counterOf(b *binding, t *tier) uint64 {
	counter := t.counter
	if b.policy.perEndpoint {
		counter ^= f.endpointOf(b).id
	}
	for i := range f.decision.len() {
		if ch := f.decision.at(i); ch.counter == counter && !ch.tier.policy.is(b.policy) {
			counter++
		}
	}
	return counter
}

// skips reports whether the policy is exempted, or was charged already.
func (f *flow) skips(p *policy) bool {
	return f.decision.covers(p) || f.exemptIdentity && p.afterAuth
}

// forgiven reports whether an error is a shadow's, which must not fail a request.
func (f *flow) forgiven(p *policy, err error) bool {
	if p.shadow {
		f.engine.log.seldom(slog.LevelError, "bug", p.name, "ratelimit: a shadow policy failed", slog.Any("error", err))
	}
	return p.shadow
}

func (f *flow) endpointOf(b *binding) *endpoint {
	if b.endpoint != nil {
		return b.endpoint
	}
	return f.endpoint
}

func (b *binding) fixedCost() int64 { return costOr(b.cost, max(b.policy.spec.Cost, 1)) }

// costOr is cmp.Or without the slice that it builds.
func costOr(cost, fallback int64) int64 {
	if cost != 0 {
		return cost
	}
	return fallback
}
