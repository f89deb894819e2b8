package decide

import (
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// shortcut decides the commonest stage: one plain policy, counted in memory, for a
// client that has been seen before. That needs no ops, no all-or-nothing and no
// waiting, which are half of the cost ("One decision" in examples/bench).
//
// It either decides, or reports false with nothing changed. TestShortcutChangesNothing
// holds it to the long way's answers.
func (d *Decider) shortcut(req *Request, b *rules.Binding, result *Result) bool {
	p := b.Policy
	takesAtOnce := !req.Peek && req.Patience != UntilDeadline
	if !p.Plain || !takesAtOnce || !d.Counters.HasShortcut() || skips(req, p, result) {
		return false
	}
	// Only the application's functions can fail, and a plain policy has none.
	tier, cost, _ := d.termsOf(req, b)
	if tier == nil || cost > tier.Rule.Capacity {
		return false
	}
	var room [key.MaxPartSize]byte
	k, _ := d.appendKey(room[:0], req, b)
	counter := counterOf(req, b, tier, result)
	hash := keyhash.Of(counter, k)
	rule := tier.RuleFor(&req.Identity.Anchor, d.Now)

	answer, known := d.Counters.TakeKnown(&p.Stored, hash, rule, cost)
	if !known {
		return false
	}
	check := Check{Tier: tier, Cost: cost, Hash: hash, counter: counter}
	check.read(answer, FromStore)
	result.add(&check)
	if answer.Allowed && needsReceipt(req, p) {
		charge := counting.Charge{Counter: counter, Key: string(k), Policy: &p.Stored, Rule: rule, Stamp: answer.Stamp, Status: counting.Stored}
		d.keep(req, result, newEntry(req, tier, charge, cost))
	}
	return true
}
