package decide

import (
	"slices"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
)

// This file has what operators do to a client: blocks, other rates and grants.

// blockTier stands for an operator's block among the checks of a request.
var blockTier = &rules.Tier{Policy: &rules.Policy{Name: "block", Label: "block", Hidden: true}}

// OverridesOf returns the client's overrides in force, the most specific first.
func (d *Decider) OverridesOf(req *Request) []*api.Override {
	if !d.Overrides.Any() {
		return nil
	}
	found := d.Overrides.Find(req.Addr, req.Identity.ID, req.Identity.Attrs)
	if len(found) == 0 {
		return nil
	}
	now := d.Now()
	resolver := &req.Rules.Resolver
	void := func(o *api.Override) bool {
		// A proxy may have become trusted since it was blocked.
		blocksAProxy := o.Kind == overrides.Block && o.IP.IsValid() && resolver.CoversProxy(o.IP)
		return blocksAProxy || o.Until.UnixMicro() <= now
	}
	if slices.ContainsFunc(found, void) {
		found = slices.DeleteFunc(slices.Clone(found), void)
	}
	return found
}

// rejectBlocked reports whether the client is blocked, and then makes that the result.
func (d *Decider) rejectBlocked(req *Request, result *Result) bool {
	var until int64
	for _, o := range req.overrides {
		if o.Kind == overrides.Block {
			until = max(until, o.Until.UnixMicro())
		}
	}
	if until == 0 || req.ExemptAddr || req.ExemptIdentity {
		return false
	}
	now := d.Now()
	result.add(&Check{Tier: blockTier, verdict: rejected, Now: now, Wait: max(until-now, 1)})
	return true
}

// Blocked reports whether an operator's block has rejected the request.
func (r *Result) Blocked() bool { return r.Len() > 0 && r.At(r.Len()-1).Tier == blockTier }

// applyOverrides returns a tier at an operator's rate, and with what was granted. Nil is off.
func (d *Decider) applyOverrides(req *Request, p *rules.Policy, tier *rules.Tier) *rules.Tier {
	for _, o := range req.overrides {
		if o.Kind != overrides.Rate || o.Policy != p.Name {
			continue
		}
		// One that a reload has left without its interval does not apply.
		soft := tier != nil && tier.Rule.Soft
		if overridden, err := p.Overridden(o.Rate, soft); err == nil {
			tier = overridden
			break
		}
	}
	if tier == nil {
		return nil
	}
	var granted int64
	for _, o := range req.overrides {
		if o.Kind == overrides.Grant && o.Policy == p.Name && d.grantApplies(req, o, tier) {
			granted += o.Units
		}
	}
	if granted > 0 {
		return tier.Plus(granted)
	}
	return tier
}

// grantApplies reports whether the window that got a grant is still the client's. A
// new anchor may have ended it early. One that was set to the present, as at an
// upgrade, leaves it open.
func (d *Decider) grantApplies(req *Request, grant *api.Override, tier *rules.Tier) bool {
	if grant.Interval.Microseconds() != tier.Rule.Interval {
		return false
	}
	anchor := &req.Identity.Anchor
	if anchor.IsZero() {
		return true
	}
	periodBegan := tier.RuleFor(anchor, d.Now).Ends[0]
	return periodBegan <= grant.Since.UnixMicro() || periodBegan == anchor.UnixMicro()
}
