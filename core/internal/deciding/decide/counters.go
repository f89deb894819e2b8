package decide

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/store"
)

// Counter is one counter of a client's, outside any stage.
type Counter struct {
	Tier *rules.Tier
	// Current says that the tier is the client's own, and not another plan's.
	Current bool

	op store.Op
}

// ops returns the counter's own op, and that of its bans.
func (c *Counter) ops() []store.Op {
	if len(c.Tier.Policy.Spec.Ban) == 0 {
		return []store.Op{c.op}
	}
	return []store.Op{c.op, banOf(&c.op, c.Tier)}
}

// CounterID is the same for two Counters that are one in the store.
type CounterID struct {
	counter uint64
	key     string
}

// ID tells the counter from all others.
func (c *Counter) ID() CounterID { return CounterID{c.op.Counter, string(c.op.Key)} }

// CountersOf returns a client's counters under a policy, on every plan.
func CountersOf(e *Engine, c *Client, b *rules.Binding, lookup Lookup) (all []Counter, err error) {
	current, err := e.tierOf(c, b)
	if err != nil {
		return nil, err
	}
	k, err := appendKey(nil, c, b, lookup, e.log)
	for _, t := range append([]*rules.Tier{current}, b.Policy.Tiers()...) {
		if t != nil && !slices.ContainsFunc(all, func(other Counter) bool { return other.Tier.Counter == t.Counter }) {
			op := store.Op{Counter: counterOf(c, b, t, &Decision{}, nil), Key: k, Policy: &b.Policy.Stored, Rule: t.Counted, Cost: min(b.Cost, t.Counted.Capacity)}
			if !t.Policy.Spec.Anchored || !c.Identity.Anchor.IsZero() { // else the open window says when it ends
				op.Rule = t.RuleFor(&c.Identity.Anchor, e.now)
			}
			all = append(all, Counter{Tier: t, Current: t == current, op: op})
			for _, former := range formerCounters(e, c, b, t, lookup) {
				all = append(all, Counter{Tier: t, op: former})
			}
		}
	}
	return all, err
}

// Read asks the store itself, and so fails in an outage.
func Read(e *Engine, c *Client, counter Counter) (Check, error) {
	ops, ch := counter.ops(), Check{Tier: counter.Tier, Cost: counter.op.Cost}
	if counter.Tier.Policy.Concurrent && e.store.Memory == nil {
		ops[0].Rule = lease.Shared(ops[0].Rule, 0)
	}
	if e.store.Apply(c.Context, store.Peek, ops) {
		ch.answer(&ops[0], FromStore)
		if banned := (Check{Tier: ch.Tier}); len(ops) > 1 && !ch.Tier.Soft {
			banned.answer(&ops[1], FromStore)
			ch.banFor(&banned)
		}
	}
	return ch, guard.Failure(ops)
}

// Reset forgets counters. It clears the local ones even if the store is down. Slots
// stay, as their requests are still under way.
func Reset(e *Engine, c *Client, counters []Counter) (err error) {
	counters = slices.DeleteFunc(slices.Clone(counters), func(counter Counter) bool { return counter.Tier.Policy.Concurrent })
	for some := range slices.Chunk(counters, store.MaxOps/2) {
		var ops []store.Op
		for i := range some {
			for _, op := range some[i].ops() {
				if !slices.ContainsFunc(ops, func(other store.Op) bool { return other.Counter == op.Counter && bytes.Equal(other.Key, op.Key) }) {
					ops = append(ops, op)
				}
			}
		}
		e.store.Apply(c.Context, store.Reset, ops)
		err = errors.Join(err, guard.Failure(ops))
		e.local.Apply(c.Context, store.Reset, ops)
		for i := range ops {
			e.queue.Wake(keyhash.Of(ops[i].Counter, ops[i].Key))
		}
	}
	for i := 0; err == nil && e.store.Memory == nil && i < len(counters); i++ {
		if counters[i].Tier.Policy.Spec.Prefetch {
			err = e.advances.AfterReset(c.Context, counters[i].op)
		}
	}
	return err
}

// ChargeSafetyNets counts a request that got this status without reaching the
// after-auth middleware.
func ChargeSafetyNets(e *Engine, c *Client, nets []rules.Binding, status int) {
	for i := range nets {
		b := &nets[i]
		if skip, _ := skipsByFunc(c, b); skip || c.ExemptAddr || !b.Policy.Counts(status) {
			continue
		}
		if counters, err := CountersOf(e, c, b, nil); err == nil {
			e.net.Apply(c.Context, store.Take, []store.Op{counters[0].op})
		}
	}
}

// PeriodEnd returns when the aligned or anchored window of an answered check ends,
// or the zero time. An open window may end before its period, if the anchor has changed.
func PeriodEnd(c *Client, ch *Check) time.Time {
	end := ch.Tier.PeriodEnd(c.Identity.Anchor, ch.Now)
	if !end.IsZero() && ch.Reset > 0 && ch.Tier.Rule.Algorithm == algorithm.FixedWindow {
		return time.UnixMicro(ch.Now + ch.Reset).In(end.Location())
	}
	return end
}
