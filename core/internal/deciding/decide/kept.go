package decide

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
)

// A rejection in the journal keeps the counter that has caused it. An operator can then read
// and reset that very one, where a description of the client would not lead to it.

// KeptCounter is a journal.Counter.
type KeptCounter struct {
	Counter
	// request is what the counter's terms depend on. It has no message and no context.
	request Request
	binding rules.Binding
}

// PublicID is a hash, as the key in a store is.
func (c *Counter) PublicID() string {
	op := &c.limit.op
	sum := sha256.Sum256(append(binary.BigEndian.AppendUint64(nil, op.Counter), op.Key...))
	return hex.EncodeToString(sum[:12])
}

// Anchor is the client's.
func (c *KeptCounter) Anchor() time.Time { return c.request.Identity.Anchor }

// keepCounter returns the counter of a check, or nil if its key cannot be had again.
func (d *Decider) keepCounter(req *Request, b *rules.Binding, ch *Check, client *journal.Client) *KeptCounter {
	key, err := d.appendKey(nil, req, b)
	if err != nil {
		return nil
	}
	kept := &KeptCounter{binding: *b, request: Request{Rules: req.Rules, Client: req.Client, Endpoint: req.Endpoint}}
	kept.request.Identity.ID = client.Identity
	kept.request.Identity.Plan = client.Plan
	kept.request.Identity.Attrs = client.Attrs
	counter := ch.counter
	if b.Policy.SafetyNet {
		counter = counterOf(req, b, ch.Tier, &Result{})
	}
	kept.limit.set(d, &kept.request, &kept.binding, ch.Tier, counter, key, ch.Cost)
	return kept
}

// Recheck returns what a kept counter would now say to the request that it has rejected. It
// reports false if that request would not be counted there any more.
func (d *Decider) Recheck(ctx context.Context, c *KeptCounter) (_ Check, applies bool, err error) {
	req, b := c.request, c.binding
	tier := d.tierNow(&req, &b, c.limit.Tier)
	if tier == nil || tier.Counter != c.limit.Tier.Counter {
		return Check{}, false, nil
	}
	var l limit
	l.set(d, &req, &b, tier, c.limit.op.Counter, c.limit.op.Key, c.limit.Cost)
	l.askForOpenCharges(new(counting.Op), d.countersFor(b.Policy), Caller{})
	if err := d.countersFor(b.Policy).Peek(ctx, l.appendOps(nil)); err != nil {
		return Check{}, false, err
	}
	l.readAnswers()
	return l.Check, true, nil
}

// tierNow follows a reload and the overrides. A RateFunc needs the whole request, so its word stands.
func (d *Decider) tierNow(req *Request, b *rules.Binding, then *rules.Tier) *rules.Tier {
	if b.Policy.SafetyNet {
		return then
	}
	b.Policy = d.InForce.Load().VersionOf(b.Policy)
	tier := then
	if b.Policy.Spec.RateFunc == nil {
		tier = b.Policy.TierFor(req.Identity.Plan)
	}
	req.overrides = d.OverridesOf(req)
	return d.applyOverrides(req, b.Policy, tier)
}

func (d *Decider) countersFor(p *rules.Policy) *counting.Counters {
	if p.SafetyNet {
		return d.SafetyNets
	}
	return d.Counters
}

// BansLeft returns how much longer each counter's key is banned, in one call to the store.
func (d *Decider) BansLeft(ctx context.Context, counters []*KeptCounter) ([]time.Duration, error) {
	ops := make([]*counting.Op, len(counters))
	for i, c := range counters {
		ops[i] = banOf(&c.limit.op, c.limit.Tier)
	}
	if err := d.Counters.Read(ctx, ops); err != nil {
		return nil, err
	}
	left := make([]time.Duration, len(ops))
	for i, op := range ops {
		left[i] = clock.Duration(op.Outcome.Wait)
	}
	return left, nil
}
