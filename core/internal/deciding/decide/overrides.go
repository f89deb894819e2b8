package decide

import (
	"errors"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/store"
)

// Overrides returns the engine's copy of them.
func (e *Engine) Overrides() *overrides.Table { return e.overrides }

func (e *Engine) overridesFailed(err error, first bool) {
	if first && errors.Is(err, os.ErrDeadlineExceeded) {
		e.store.Pause(err)
	} else if !first && e.store.Healthy() { // an outage has been logged already
		e.log.Seldom(slog.LevelWarn, "", "the overrides cannot be read; those known stay in force, and new ones are not seen", slog.Any("error", err))
	}
}

// FindOverrides notes a client's overrides in force, for the stage that follows.
func (e *Engine) FindOverrides(c *Client) []*overrides.Override {
	if c.overrides = e.overrides.Find(c.Addr, c.Identity.ID, c.Identity.Attrs); c.overrides == nil {
		return nil
	}
	now := e.now()
	over := func(o *overrides.Override) bool {
		// A proxy may have become trusted since.
		return o.Until.UnixMicro() <= now || o.Kind == overrides.Block && o.IP.IsValid() && c.Rules.Resolver.Proxies.Overlaps(o.IP)
	}
	if slices.ContainsFunc(c.overrides, over) {
		c.overrides = slices.DeleteFunc(slices.Clone(c.overrides), over)
	}
	return c.overrides
}

// Screen comes before Decide if there are any overrides. It finds the client's, and
// reports whether one is a block, which it then makes the decision.
func (e *Engine) Screen(verb store.Verb, c *Client, d *Decision) (blocked bool) {
	var until int64
	for _, o := range e.FindOverrides(c) {
		if o.Kind == overrides.Block {
			until = max(until, o.Until.UnixMicro())
		}
	}
	if until == 0 || c.ExemptAddr || c.ExemptIdentity {
		return false
	}
	d.beginStage(e, c.Rules)
	now := e.now()
	*d.push() = Check{Tier: rules.Block, state: rejected, Now: now, Wait: max(until-now, 1)}
	if d.conclude(); verb == store.Take {
		report(e, c, d)
	}
	return true
}

// Blocked reports whether an operator's block has rejected the request.
func (d *Decision) Blocked() bool { return d.Len() > 0 && d.At(d.Len()-1).Tier == rules.Block }

// tierOf returns a client's rate under a policy: an override's, RateFunc's or its
// plan's, with what it was granted. It is nil for off.
func (e *Engine) tierOf(c *Client, b *rules.Binding) (t *rules.Tier, err error) {
	p := b.Policy
	if t, err = tierByFunc(c, b, p.TierFor(c.Identity.Plan)); err != nil || p.SafetyNet {
		return t, err
	}
	for _, o := range c.overrides {
		if o.Kind != overrides.Rate || o.Policy != p.Name {
			continue
		}
		// One that a reload has left without its interval does not apply.
		if own, err := c.Rules.Overridden(p, o.Rate, t != nil && t.Soft); err == nil {
			t = own
			break
		}
	}
	var units int64
	for _, o := range c.overrides {
		if t != nil && o.Kind == overrides.Grant && o.Policy == p.Name && o.Interval.Microseconds() == t.Rule.Interval && !e.outlived(o, t, &c.Identity.Anchor) {
			units += o.Units
		}
	}
	if units > 0 {
		t = t.Plus(units)
	}
	return t, nil
}

// outlived reports whether a new anchor has ended a grant's window early. One that
// was set to the present, as at an upgrade, leaves the window open.
func (e *Engine) outlived(grant *overrides.Override, t *rules.Tier, anchor *time.Time) bool {
	if anchor.IsZero() {
		return false
	}
	began := t.RuleFor(anchor, e.now).Ends[0]
	return began > grant.Since.UnixMicro() && began != anchor.UnixMicro()
}
