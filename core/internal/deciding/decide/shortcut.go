package decide

import (
	"context"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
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
	if !p.Plain || !takesAtOnce || !d.counters.HasShortcut() || skips(req, p, result) {
		return false
	}
	if req.blockedUntil() != 0 {
		return false
	}
	// Only the application's functions can fail, and a plain policy has none.
	tier, cost, _ := d.Terms.rateAndCost(req, b)
	if tier == nil || cost > tier.Rule.Capacity {
		return false
	}
	var room [key.MaxPartSize]byte
	k, _ := d.Terms.AppendKey(room[:0], req, b)
	counter := counterAfter(req, b, tier, result)
	hash := keyhash.Of(counter, k)
	rule := tier.RuleFor(&req.Identity.Anchor, d.Terms.now)

	var answer counting.Answer
	if !d.counters.TakeKnown(&p.Stored, hash, rule, cost, &answer) {
		return false
	}
	ch := result.push()
	*ch = Check{Tier: tier, Cost: cost, Hash: hash, Counter: counter}
	ch.read(&answer, FromStore)
	result.weigh(ch)

	switch {
	case !answer.Allowed || !needsReceipt(req, p):
	case req.MayCancel && p.Kind != rules.Slots && !d.events.tellsChanges(): // there is no slot to release, so only Cancel can follow
		result.stub = stub{books: &d.Books, rule: rule, stamp: answer.Stamp, made: d.counters.MomentAt(answer.Now), redeemed: new(atomic.Bool)}
	default:
		d.Books.keep(req, result, entryOf(tier, chargeInMemory(ch, rule, answer.Stamp, d.counters.MomentAt(answer.Now)), cost))
	}
	return true
}

// stub is all that the shortcut keeps of a Take. Few are ever cancelled, and a whole
// Receipt would cost as much as the decision, so Cancel makes one from this.
type stub struct {
	books *Books
	rule  *algorithm.Rule
	stamp int64
	made  counting.Moment
	// redeemed is shared by all copies of the Result. It is nil without a stub.
	redeemed *atomic.Bool
}

// Cancel gives back all that a Take has charged, and releases all that it holds.
func (r *Result) Cancel(ctx context.Context) error {
	s := &r.stub
	if s.redeemed == nil || s.redeemed.Swap(true) {
		return r.Receipt.cancel(ctx)
	}
	ch := r.At(r.Len() - 1)
	e := entryOf(ch.Tier, chargeInMemory(ch, s.rule, s.stamp, s.made), ch.Cost)
	return newReceipt(s.books, e).cancel(ctx)
}

func chargeInMemory(ch *Check, rule *algorithm.Rule, stamp int64, made counting.Moment) counting.Charge {
	return counting.Charge{Counter: ch.Hash, Policy: &ch.Tier.Policy.Stored, Rule: rule, Stamp: stamp, Status: counting.Stored, FinalSince: made}
}
