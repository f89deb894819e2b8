package decide

import (
	"context"
	"slices"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file has what a request holds until it ends: concurrency slots, and markers.
// A marker counts the units of a policy's charges that are still open, so that any
// server can tell a request that fits only if they come back from one that cannot.

// markerRule never rejects.
var markerRule = &algorithm.Rule{Algorithm: lease.Count, Limit: 1 << 52, Capacity: 1 << 52, Interval: lease.DefaultLength.Microseconds()}

// markerSalt names a marker after its policy's counter. It is part of the stored format.
var markerSalt = key.Fingerprint("open")

// hold is a slot or a marker on a receipt.
type hold struct {
	tier *rules.Tier
	// hash is its counter's, and line that of the requests which wait for it.
	hash, line uint64
	cost       int64
	source     Source
	marker     bool
	claim      lease.Claim
	// expiry frees a marker whose charge can no longer come back. It may be nil.
	expiry clockwork.Timer
}

func (c *call) addMarker(of int) {
	op := c.ops[of]
	op.Counter, op.Rule, op.Shadow = op.Counter^markerSalt, markerRule, true
	c.ops, c.checks, c.owners, c.holds = append(c.ops, op), append(c.checks, Check{Tier: c.checks[of].Tier}), append(c.owners, of), true
}

func (c *call) isHeld(i int) bool { return i >= c.firstMarker || c.checks[i].Tier.Policy.Concurrent }

// attempt sends the call, and notes what it then holds. If only what this process
// has just freed is in the way, it waits for the store to know and asks again.
func (c *call) attempt(verb store.Verb) error {
	if !c.holds {
		return c.send(verb)
	}
	err := c.sendHolding(verb)
	if err == nil && c.engine.store.Memory == nil && c.awaitFreed() {
		err = c.sendHolding(verb)
	}
	return err
}

func (c *call) sendHolding(verb store.Verb) error {
	e, shared := c.engine, c.engine.store.Memory == nil
	c.claims = append(c.claims[:0], make([]lease.Claim, len(c.ops))...)
	for i := range c.ops {
		if shared && c.isHeld(i) {
			c.claims[i] = e.leases.Begin(&c.ops[i])
		}
	}
	err := c.send(verb)
	charged := err == nil && verb == store.Take && c.passed()
	for i := range c.ops {
		if ch := &c.checks[i]; shared && c.isHeld(i) {
			held := charged && ch.state == admitted
			if c.claims[i].End(held, ch.Source == FromStore); held && ch.Source == FromStore {
				c.holdAt(i).count(c.ctx, e.local.Store, 1) // an outage starts from what this process holds
			}
		}
	}
	for i := c.firstMarker; i < len(c.ops); i++ {
		ch, marker := &c.checks[c.owner(i)], &c.checks[i]
		if open := markerRule.Limit - marker.Free; ch.state == rejected && !ch.Banned && marker.Answered() && ch.Cost <= ch.Free+open {
			ch.Pending, ch.Wait = true, min(ch.Wait, time.Second.Microseconds())
		}
	}
	return err
}

func (c *call) awaitFreed() (waited bool) {
	for i := range c.ops {
		if ch := &c.checks[c.owner(i)]; c.claims[i].Early && ch.Source == FromStore && ch.Pending && ch.Violated() {
			c.engine.leases.AwaitFreed(&c.ops[i])
			waited = true
		}
	}
	return waited
}

// holdAt returns what an op holds.
func (c *call) holdAt(i int) hold {
	op, ch := &c.ops[i], &c.checks[i]
	return hold{tier: ch.Tier, hash: keyhash.Of(op.Counter, op.Key), cost: op.Cost, line: c.checks[c.owner(i)].Hash, source: ch.Source, marker: i >= c.firstMarker, claim: c.claims[i]}
}

// expireMarkers ends each marker with its charge's window. A request that outlasts that
// must not make others in later windows hope for its units.
func (r *Receipt) expireMarkers(c *call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range r.holds {
		h := &r.holds[i]
		of := slices.IndexFunc(c.checks[:c.policies], func(ch Check) bool { return ch.Hash == h.line })
		if !h.marker || of < 0 || h.tier.Rule.Algorithm.HasBurst { // a bucket takes tokens back at any time
			continue
		}
		hash, lasts := h.hash, h.tier.Rule.Interval
		if a := h.tier.Rule.Algorithm; a == algorithm.FixedWindow || a.HasLockout {
			lasts = c.checks[of].Reset
		}
		h.expiry = r.engine.clock.AfterFunc(time.Duration(lasts)*time.Microsecond, func() {
			r.free(func(h hold) bool { return h.hash == hash })
		})
	}
}

func (h hold) part() Part {
	if h.marker {
		return Markers
	}
	return Slots
}

// count adds a hold to its counter in memory, or with -1 takes it away.
func (h hold) count(ctx context.Context, in *guard.Store, sign int64) {
	call := newCall(ctx, nil)
	defer call.release()
	call.ops = append(call.ops, store.Op{Counter: keyhash.Keyless(h.hash), Policy: &h.tier.Policy.Stored, Rule: &h.tier.Rule, Cost: sign * h.cost})
	if h.marker {
		call.ops[0].Rule = markerRule
	}
	in.Apply(ctx, store.Adjust, call.ops)
}

// free gives a hold back, without waiting for a shared store.
func (h hold) free(ctx context.Context, e *Engine) {
	if h.expiry != nil {
		h.expiry.Stop()
	}
	shared := e.store.Memory == nil
	if shared || h.source == FromLocal || !e.store.Healthy() {
		h.count(ctx, e.local.Store, -1)
	}
	if shared {
		h.claim.Free(h.line)
		return
	}
	if h.source == FromStore {
		h.count(ctx, e.store, -1)
	}
	e.queue.Wake(h.line)
}
