// Package counter reads and resets a client's counters outside any stage: for Engine.Reset, the
// command and the admin page.
package counter

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// Access is the way to one engine's counters.
type Access struct {
	Means   *decide.Means
	Decider *decide.Decider
}

// Counter is one counter of a client's.
type Counter struct {
	// Current says that it is of the client's own tier, and not of another plan's.
	Current bool

	limit *decide.Limit
}

// ID is the same for two Counters that are one in the store.
type ID struct {
	counter uint64
	key     string
}

// ID tells the counter from all others.
func (c *Counter) ID() ID { return idOf(&c.limit.Op) }

func idOf(op *counting.Op) ID { return ID{op.Counter, string(op.Key)} }

// PublicID is a hash, as the key in a store is.
func (c *Counter) PublicID() string {
	op := &c.limit.Op
	sum := sha256.Sum256(append(binary.BigEndian.AppendUint64(nil, op.Counter), op.Key...))
	return hex.EncodeToString(sum[:12])
}

// Of returns a client's counters under a policy: its own, and those that it would have on other plans.
func (a Access) Of(req *decide.Request, b *rules.Binding) ([]*Counter, error) {
	terms := &a.Decider.Terms
	req.Described = true
	current, err := terms.OwnTier(req, b)
	if err != nil {
		return nil, err
	}
	key, err := terms.AppendKey(nil, req, b)
	if err != nil {
		return nil, err
	}
	var all []*Counter
	for _, tier := range append([]*rules.Tier{current}, b.Policy.Tiers()...) {
		if tier == nil || slices.ContainsFunc(all, func(c *Counter) bool { return c.limit.Tier.Counter == tier.Counter }) {
			continue
		}
		l := terms.NewLimit(req, b, tier, decide.CounterOf(req, b, tier), key, min(b.Cost, tier.Rule.Capacity))
		if b.Policy.Spec.Anchored && req.Identity.Anchor.IsZero() {
			l.Op.Rule = &tier.Rule // without the anchor, the open window says when it ends
		}
		all = append(all, &Counter{Current: tier == current, limit: l})
	}
	return all, nil
}

// Read asks the store itself, and so fails in an outage.
func (a Access) Read(ctx context.Context, c *Counter) (decide.Check, error) {
	if err := a.Means.Counters.Read(ctx, c.limit.AppendOps(nil)); err != nil {
		return decide.Check{}, err
	}
	c.limit.ReadAnswers()
	return c.limit.Check, nil
}
