package decide

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// This file reads a client's counters, outside any stage.

// Counter is one counter of a client's.
type Counter struct {
	// Current says that it is of the client's own tier, and not of another plan's.
	Current bool

	limit limit
}

// CounterID is the same for two Counters that are one in the store.
type CounterID struct {
	counter uint64
	key     string
}

// ID tells the counter from all others.
func (c *Counter) ID() CounterID { return idOf(&c.limit.op) }

func idOf(op *counting.Op) CounterID { return CounterID{op.Counter, string(op.Key)} }

// CountersOf returns a client's counters under a policy: its own, and those that it
// would have on other plans.
func (d *Decider) CountersOf(req *Request, b *rules.Binding) ([]*Counter, error) {
	req.overrides = d.OverridesOf(req)
	req.described = true
	current, err := d.tierOf(req, b)
	if err != nil {
		return nil, err
	}
	key, err := d.appendKey(nil, req, b)
	if err != nil {
		return nil, err
	}
	var all []*Counter
	for _, tier := range append([]*rules.Tier{current}, b.Policy.Tiers()...) {
		if tier == nil || slices.ContainsFunc(all, func(c *Counter) bool { return c.limit.Tier.Counter == tier.Counter }) {
			continue
		}
		c := &Counter{Current: tier == current}
		c.limit.set(d, req, b, tier, counterOf(req, b, tier, &Result{}), key, min(b.Cost, tier.Rule.Capacity))
		if b.Policy.Spec.Anchored && req.Identity.Anchor.IsZero() {
			c.limit.op.Rule = &tier.Rule // without the anchor, the open window says when it ends
		}
		all = append(all, c)
	}
	return all, nil
}

// Read asks the store itself, and so fails in an outage.
func (d *Decider) Read(req *Request, c *Counter) (Check, error) {
	if err := d.Counters.Read(req.Context, c.limit.appendOps(nil)); err != nil {
		return Check{}, err
	}
	c.limit.readAnswers()
	return c.limit.Check, nil
}

// PeriodEnd returns when the aligned or anchored window of an answered check ends,
// or the zero time. An open window may end before its period, if the anchor has changed.
func (ch *Check) PeriodEnd(anchor time.Time) time.Time {
	end := ch.Tier.PeriodEnd(anchor, ch.Now)
	if !end.IsZero() && ch.Reset > 0 && ch.Tier.Rule.Algorithm == algorithm.FixedWindow {
		return time.UnixMicro(ch.Now + ch.Reset).In(end.Location())
	}
	return end
}
