package counter

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
)

// A rejection in the journal keeps the counter that has caused it. An operator can then read
// and reset that very one, where a description of the client would not lead to it.

// Kept is a journal.Counter.
type Kept struct {
	Counter
	// request is what the counter's terms depend on. It has no message and no context.
	request decide.Request
	binding rules.Binding
}

// Anchor is the client's.
func (c *Kept) Anchor() time.Time { return c.request.Identity.Anchor }

// Keep returns the counter of a check, or nil if its key cannot be had again.
func (a Access) Keep(req *decide.Request, b *rules.Binding, ch *decide.Check, client *journal.Client) *Kept {
	key, err := a.Decider.Terms.AppendKey(nil, req, b)
	if err != nil {
		return nil
	}
	kept := &Kept{binding: *b, request: decide.Request{Rules: req.Rules, Client: req.Client, Endpoint: req.Endpoint}}
	kept.request.Identity.ID = client.Identity
	kept.request.Identity.Plan = client.Plan
	kept.request.Identity.Attrs = client.Attrs
	kept.limit = a.Decider.Terms.NewLimit(&kept.request, &kept.binding, ch.Tier, ch.Counter, key, ch.Cost)
	return kept
}

// Recheck returns what a kept counter would now say to the request that it has rejected. It
// reports false if that request would not be counted there any more.
func (a Access) Recheck(ctx context.Context, c *Kept) (_ decide.Check, applies bool, err error) {
	req, b := c.request, c.binding
	tier := a.tierNow(&req, &b, c.limit.Tier)
	if tier == nil || tier.Counter != c.limit.Tier.Counter {
		return decide.Check{}, false, nil
	}
	l := a.Decider.Terms.NewLimit(&req, &b, tier, c.limit.Op.Counter, c.limit.Op.Key, c.limit.Cost)
	l.AskForOpenCharges(new(counting.Op), a.countersFor(b.Policy), decide.Caller{})
	if err := a.countersFor(b.Policy).Peek(ctx, l.AppendOps(nil)); err != nil {
		return decide.Check{}, false, err
	}
	l.ReadAnswers()
	return l.Check, true, nil
}

// tierNow follows a reload and the overrides. A RateFunc needs the whole request, so its word stands.
func (a Access) tierNow(req *decide.Request, b *rules.Binding, then *rules.Tier) *rules.Tier {
	if b.Policy.Kind == rules.SafetyNet {
		return then
	}
	b.Policy = a.Means.InForce.Load().VersionOf(b.Policy)
	tier := then
	if b.Policy.Spec.RateFunc == nil {
		tier = b.Policy.TierFor(req.Identity.Plan)
	}
	return a.Decider.Terms.Overridden(req, b.Policy, tier)
}

func (a Access) countersFor(p *rules.Policy) *counting.Counters {
	if p.Kind == rules.SafetyNet {
		return a.Means.SafetyNets
	}
	return a.Means.Counters
}

// BansLeft returns how much longer each counter's key is banned, in one call to the store.
func (a Access) BansLeft(ctx context.Context, counters []*Kept) ([]time.Duration, error) {
	ops := make([]*counting.Op, len(counters))
	for i, c := range counters {
		ops[i] = c.limit.BanOp()
	}
	if err := a.Means.Counters.Read(ctx, ops); err != nil {
		return nil, err
	}
	left := make([]time.Duration, len(ops))
	for i, op := range ops {
		left[i] = clock.Duration(op.Outcome.Wait)
	}
	return left, nil
}
