package core

import (
	"slices"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/clientip"
	"github.com/ratelimit/ratelimit/core/internal/keyhash"
)

// The commonest stage is one plain policy, counted in memory, for a client that
// has been seen before. It needs no ops, no all-or-nothing and no failure modes,
// and leaving them out saves more than half of its cost ("One decision" in
// examples/bench). Each function here either decides, or reports false with
// nothing changed. TestShortcutChangesNothing holds them to the long way's answers.

// knownTaker is the memory store's side of the shortcut. The parts of its Result
// come back one by one, which keeps them in registers.
type knownTaker interface {
	TakeKnown(hash uint64, rule *algorithm.Rule, cost int64) (remaining, reset, wait, now int64, allowed, known bool)
}

// isPlain reports whether a policy may take the shortcut: it is keyed by the
// address or by the identity, and nothing about it is left for later.
func (p *policy) isPlain() bool {
	return slices.Contains(algorithm.Builtin(), p.algorithm) && !p.algorithm.KeepsLog &&
		!p.hasFuncs && !p.shadow && !p.adjustable() && len(p.key) == 1 && p.keyedBy(keyIP, keyIdentity)
}

// shortcut is charge for a stage of one policy.
func (f *flow) shortcut(b *binding) bool {
	p := b.policy
	if !p.plain || f.engine.store.shortcut == nil || p.afterAuth && !f.identified || f.skips(p) {
		return false
	}
	var space [2 + maxKeyText]byte
	var key []byte
	if p.key[0].kind == keyIP && !f.lacksAddress() {
		key = appendAddress(space[:0], f.client().Addr, f.rules.config.IPv6Prefix)
	} else if f.identity.ID != "" {
		key = appendText(space[:0], f.identity.ID)
	}
	t := p.tierFor(f.identity.Plan)
	return key != nil && t != nil && f.decision.takeKnown(f.engine, t, f.counterOf(b, t), key, costOr(f.cost, b.fixedCost()))
}

// takeShortcut is Take for one policy and a subject without a request.
func (e *Engine) takeShortcut(d *Decision, s *Subject, name string) bool {
	rules := e.rules.Load()
	p := rules.plainPolicy(name)
	if p == nil || e.store.shortcut == nil || s.Request != nil || s.Endpoint != "" || s.Cost < 0 {
		return false
	}
	var space [2 + maxKeyText]byte
	var key []byte
	if p.key[0].kind == keyIP && s.IP.IsValid() {
		key = appendAddress(space[:0], clientip.Fold(s.IP), rules.config.IPv6Prefix)
	} else if s.Identity.ID != "" {
		key = appendText(space[:0], s.Identity.ID)
	}
	d.headers, d.taken = rules.config.Headers, e
	t := p.tierFor(s.Identity.Plan)
	return key != nil && t != nil && d.takeKnown(e, t, t.counter, key, costOr(s.Cost, max(p.spec.Cost, 1)))
}

// maxPlain is as many names as are quicker to compare than to hash.
const maxPlain = 16

func (rs *ruleset) plainPolicy(name string) *policy {
	for _, p := range rs.plain[:min(len(rs.plain), maxPlain)] {
		if p.name == name {
			return p
		}
	}
	return nil
}

func (d *Decision) takeKnown(e *Engine, t *tier, counter uint64, key []byte, cost int64) bool {
	if cost > t.rule.Capacity {
		return false
	}
	remaining, reset, wait, now, allowed, known := e.store.shortcut.TakeKnown(keyhash.Of(counter, key), &t.rule, cost)
	if !known {
		return false
	}
	ch := d.push()
	ch.tier, ch.counter, ch.source = t, counter, fromStore
	ch.remaining, ch.reset, ch.wait, ch.now = remaining, reset, wait, now
	if d.Outcome = Allowed; !allowed {
		ch.state = rejected
		d.conclude()
	}
	return true
}
