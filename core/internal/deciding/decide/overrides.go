package decide

import (
	"slices"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
)

// This file has what operators do to a client: blocks, other rates and grants.

// blockTier stands for an operator's block among the checks of a request.
var blockTier = &rules.Tier{Policy: &rules.Policy{Kind: rules.Block, Name: "block", Label: "block", Spec: api.Policy{Hidden: true}}}

// OverridesOf returns the client's overrides in force, the most specific first.
func (t *Terms) OverridesOf(req *Request) []*api.Override {
	if !t.overrides.Any() {
		return nil
	}
	found := t.overrides.Find(req.Addr, req.Identity.ID, req.Identity.Attrs)
	if len(found) == 0 {
		return nil
	}
	now := t.now()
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

// blockedUntil returns when the client's blocks end, or zero if it has none.
func (req *Request) blockedUntil() (until int64) {
	if req.ExemptAddr || req.ExemptIdentity {
		return 0
	}
	for _, o := range req.overrides {
		if o.Kind == overrides.Block {
			until = max(until, o.Until.UnixMicro())
		}
	}
	return until
}

// blockOf returns the check that rejects a client who is blocked.
func (t *Terms) blockOf(req *Request) (_ Check, blocked bool) {
	until := req.blockedUntil()
	if until == 0 {
		return Check{}, false
	}
	now := t.now()
	return Check{Tier: blockTier, verdict: rejected, Now: now, Wait: max(until-now, 1)}, true
}

// Blocked reports whether an operator's block has rejected the request.
func (r *Result) Blocked() bool { return r.Len() > 0 && r.At(r.Len()-1).Tier == blockTier }

// Overridden is applyOverrides outside any stage.
func (t *Terms) Overridden(req *Request, p *rules.Policy, tier *rules.Tier) *rules.Tier {
	req.overrides = t.OverridesOf(req)
	return t.applyOverrides(req, p, tier)
}

// applyOverrides returns a tier at an operator's rate, and with what was granted. Nil is off.
func (t *Terms) applyOverrides(req *Request, p *rules.Policy, tier *rules.Tier) *rules.Tier {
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
		if o.Kind == overrides.Grant && o.Policy == p.Name && t.grantApplies(req, o, tier) {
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
func (t *Terms) grantApplies(req *Request, grant *api.Override, tier *rules.Tier) bool {
	if grant.Interval.Microseconds() != tier.Rule.Interval {
		return false
	}
	anchor := &req.Identity.Anchor
	if anchor.IsZero() {
		return true
	}
	periodBegan := tier.RuleFor(anchor, t.now).Ends[0]
	return periodBegan <= grant.Since.UnixMicro() || periodBegan == anchor.UnixMicro()
}
