package decide

import (
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/store"
)

// Decide runs one stage, with verb Take or Peek: it asks the store about all the
// limits at once, and then the own limiters. It adds the answers to d, which has
// those of the request's earlier stages, and what may still change to d's
// receipt. An error is a bug; an outage shows in d.
func (e *Engine) Decide(verb store.Verb, c *Client, limits []rules.Binding, lookup Lookup, d *Decision) error {
	d.beginStage(e, c.Rules)
	if len(limits) == 1 && verb == store.Take && limits[0].Policy.Plain && c.Mode != Waiting && e.shortcut(c, &limits[0], lookup, d) {
		return nil
	}
	call := newCall(c.Context, e)
	defer call.release()
	call.anchor = c.Identity.Anchor
	for i := range limits {
		if err := e.prepare(call, c, &limits[i], lookup, d); err != nil && !e.forgives(limits[i].Policy, err) {
			return err
		}
	}
	call.complete(c.Mode)
	err := call.run(verb, c)
	if errors.Is(err, errOverridden) {
		if e.Screen(verb, c, d) {
			return nil
		}
		return e.Decide(verb, c, limits, lookup, d)
	}
	if err == nil && call.formerly && verb == store.Take && migrate(e, c, limits, lookup, call) {
		err = call.attempt(verb)
	}
	if err != nil {
		return err
	}
	return call.finish(verb, c, limits, d)
}

// finish makes a decision of the store's answers.
func (c *call) finish(verb store.Verb, client *Client, limits []rules.Binding, d *Decision) error {
	if verb == store.Take && client.Mode != Waiting {
		c.punish()
	}
	c.record(d)
	if d.conclude(); verb == store.Peek {
		return nil
	}
	if d.Allows() {
		keepOpen(d, client, limits, c)
		if err := askLimiters(c.engine, client, limits, d); err != nil {
			return err
		}
	}
	report(c.engine, client, d)
	return nil
}

// run sends the call, through the queue if the request may wait.
func (c *call) run(verb store.Verb, client *Client) error {
	if verb == store.Take && c.policies > 0 && (client.Mode == Waiting || client.Mode == InMiddleware && c.waits) {
		return takeInTurn(c, client)
	}
	return c.attempt(verb)
}

// prepare adds a policy's op to the call, unless the client skips the policy.
func (e *Engine) prepare(call *call, c *Client, b *rules.Binding, lookup Lookup, d *Decision) error {
	if b.Policy.Limiter != nil || skips(c, b.Policy, d) || call.has(b.Policy) {
		return nil
	}
	t, cost, err := e.termsOf(c, b)
	if t == nil || err != nil {
		return err
	}
	k, err := appendKey(call.keySpace(), c, b, lookup, e.log)
	if err == nil {
		call.add(t, counterOf(c, b, t, d, call), k, cost, refundable(c, b.Policy))
		call.formerly = call.formerly || c.EndpointOf(b).Formerly != nil && e.store.Memory == nil
	}
	return err
}

// shortcut is Decide for the commonest stage: one plain policy, counted in memory,
// for a client that has been seen before. That needs no ops, no all-or-nothing and
// no failure modes, which are half of the cost ("One decision" in examples/bench).
// It either decides, or reports false with nothing changed.
// TestShortcutChangesNothing holds it to the long way's answers.
func (e *Engine) shortcut(c *Client, b *rules.Binding, lookup Lookup, d *Decision) bool {
	memory := e.store.Memory
	if memory == nil || !e.store.Healthy() || skips(c, b.Policy, d) || provisional(c, b.Policy) || c.Mode == Taking && e.observer.Settlement != nil {
		return false
	}
	t, cost, _ := e.termsOf(c, b) // only a function can fail, and a plain policy has none
	if t == nil || t.Soft || cost > t.Rule.Capacity {
		return false
	}
	var space [key.MaxPartSize]byte
	k, _ := appendKey(space[:0], c, b, lookup, e.log)
	counter := counterOf(c, b, t, d, nil)
	hash, started := keyhash.Of(counter, k), int64(0)
	if e.store.Timed() {
		started = e.now()
	}
	free, reset, wait, stamp, now, allowed, known := memory.TakeKnown(&b.Policy.Stored, hash, t.RuleFor(&c.Identity.Anchor, e.now), cost)
	if !known {
		return false
	}
	if started != 0 { // the store reads the clock once it has its lock, and the rest takes no time
		e.store.Took(time.Duration(max(now-started, 0)) * time.Microsecond)
	}
	ch := d.push()
	ch.Tier, ch.counter, ch.Hash, ch.Source = t, counter, hash, FromStore
	ch.Free, ch.Reset, ch.Wait, ch.Now, ch.Cost, ch.stamp = free, reset, wait, now, cost, stamp
	if !allowed {
		ch.state, ch.Pending = rejected, b.Policy.Concurrent
		d.conclude()
	} else if b.Policy.Concurrent {
		d.openReceipt(c.Context).addHold(hold{tier: t, hash: hash, line: hash, cost: 1, source: FromStore})
	}
	if e.observer.Decision != nil {
		tell(e, c, ch, allowed)
	}
	return true
}

// skips reports whether the client is exempt from a policy, or was charged already.
func skips(c *Client, p *rules.Policy, d *Decision) bool {
	return c.ExemptAddr || c.ExemptIdentity && p.AfterAuth || d.count > 0 && d.covers(p)
}

// provisional reports whether a policy is charged by address for want of an
// identity. The charge is withdrawn if authentication follows.
func provisional(c *Client, p *rules.Policy) bool { return p.AfterAuth && !c.Identified }

// refundable reports whether a charge may come back before its time.
func refundable(c *Client, p *rules.Policy) bool {
	return p.Open || p.Concurrent || provisional(c, p) || len(c.Rules.Spec.Limiters) > 0
}

// counterOf keeps apart two limits that start-up could not see together, such as
// a Limit on a group and one on its route, by their order in the request.
func counterOf(c *Client, b *rules.Binding, t *rules.Tier, d *Decision, call *call) uint64 {
	counter := t.Counter
	if b.Policy.PerEndpoint {
		counter ^= c.EndpointOf(b).ID
	}
	for i := range d.Len() {
		if ch := d.At(i); ch.counter == counter && !ch.Tier.Policy.Is(b.Policy) {
			counter++
		}
	}
	for call != nil && slices.ContainsFunc(call.checks, func(ch Check) bool { return ch.counter == counter && !ch.Tier.Policy.SafetyNet }) {
		counter++
	}
	return counter
}

// forgives reports whether an error is a shadow's, which must not fail a request.
func (e *Engine) forgives(p *rules.Policy, err error) bool {
	if p.Shadow {
		e.log.Seldom(slog.LevelError, p.Name, "a shadow policy failed", slog.Any("error", err))
	}
	return p.Shadow
}
