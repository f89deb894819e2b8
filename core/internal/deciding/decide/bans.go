package decide

import (
	"github.com/ratelimit/ratelimit/core/internal/counting/ban"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/store"
)

// banOf returns the op that has the bans of a policy's op. All plans share it.
func banOf(op *store.Op, t *rules.Tier) store.Op {
	bans := &t.Policy.Bans
	return store.Op{Counter: op.Counter ^ t.Counter ^ bans.ID, Key: op.Key, Policy: bans, Rule: ban.Rule, Cost: 1, Shadow: op.Shadow, Refundable: op.Refundable}
}

func (c *call) addBan(of int) {
	t := c.checks[of].Tier
	c.ops, c.checks, c.owners = append(c.ops, banOf(&c.ops[of], t)), append(c.checks, Check{Tier: t}), append(c.owners, of)
}

// applyBans rejects the checks whose keys are banned.
func (c *call) applyBans() {
	for i := c.policies; i < c.firstMarker; i++ {
		c.checks[c.owner(i)].banFor(&c.checks[i])
	}
}

func (ch *Check) banFor(answer *Check) {
	if answer.Answered() && answer.Wait > 0 && !ch.NeverFits() {
		if ch.state != rejected || ch.Pending {
			ch.Wait = 0
		}
		ch.state, ch.Source, ch.Banned, ch.Pending, ch.Wait = rejected, answer.Source, true, false, max(ch.Wait, answer.Wait)
	}
}

// punish starts a ban for each policy that has rejected the request on its merits.
func (c *call) punish() {
	for i := c.policies; i < c.firstMarker; i++ {
		ch, answer := &c.checks[c.owner(i)], &c.checks[i]
		if ch.state != rejected || ch.Banned || ch.Pending || ch.Source == FromQueue || !answer.Answered() {
			continue
		}
		lengths, rule, op := ch.Tier.Policy.Spec.Ban, *ban.Rule, &c.ops[i]
		op.Rule, op.Stamp, rule.Interval = &rule, answer.stamp, max(ch.Wait, 1)
		op.Cost = lengths[min(int(op.Stamp), len(lengths)-1)].Microseconds()
		if c.ask(answer.Source, store.Adjust, []int{i}) {
			ch.banFor(answer)
			ch.Breach = answer.Wait == op.Cost
		}
	}
}
