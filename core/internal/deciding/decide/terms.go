package decide

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/support/protect"
)

// setTerms makes a limit of each policy that applies to the request. Own limiters
// have no terms, and are asked after the counters.
func (s *stage) setTerms(bindings []rules.Binding, earlier *Result) error {
	if earlier.Len() > 0 {
		s.firstAt = earlier.At(0).Now
		s.firstSource = earlier.At(0).Source
	}
	// A limit must not move once it is made, as the op of its open charges points into it.
	s.limits = slices.Grow(s.limits, len(bindings))
	s.opens = slices.Grow(s.opens[:0], len(bindings))[:len(bindings)]
	for i := range bindings {
		b := &bindings[i]
		if b.Policy.Limiter != nil || skips(&s.req, b.Policy, earlier) || s.has(b.Policy) {
			continue
		}
		if err := s.addLimit(b, earlier); err != nil && !s.forgives(b.Policy, err) {
			return err
		}
	}
	return nil
}

// skips reports whether the client is exempt from a policy, or an earlier stage has charged it.
func skips(req *Request, p *rules.Policy, earlier *Result) bool {
	return req.exemptFrom(p) || earlier.covers(p)
}

func (s *stage) has(p *rules.Policy) bool {
	for i := range s.limits {
		if s.limits[i].Tier.Policy == p {
			return true
		}
	}
	return false
}

func (s *stage) addLimit(b *rules.Binding, earlier *Result) error {
	if b.Policy.SafetyNet {
		return s.addSafetyNet(b)
	}
	tier, cost, err := s.termsOf(&s.req, b)
	if tier == nil || err != nil {
		return err
	}
	keyAt := len(s.keys)
	keys, err := s.appendKey(s.keys, &s.req, b)
	if err != nil {
		return err
	}
	s.keys = keys

	counter := counterOf(&s.req, b, tier, earlier)
	for s.hasCounter(counter) {
		counter++
	}
	s.limits = append(s.limits, limit{})
	l := &s.limits[len(s.limits)-1]
	l.set(s.Decider, &s.req, b, tier, counter, slices.Clip(s.keys[keyAt:]), cost)
	l.askForOpenCharges(&s.opens[len(s.limits)-1], s.Counters, s.req.Caller)
	return nil
}

// counterOf names a tier's counter. Two limits that start-up could not see together,
// such as a Limit on a group and one on its route, may come to the same name. The
// later one in the request then takes the next number.
func counterOf(req *Request, b *rules.Binding, tier *rules.Tier, earlier *Result) uint64 {
	counter := tier.Counter
	if b.Policy.PerEndpoint {
		counter ^= req.EndpointOf(b).ID
	}
	for i := range earlier.Len() {
		if ch := earlier.At(i); ch.counter == counter && !ch.Tier.Policy.Is(b.Policy) {
			counter++
		}
	}
	return counter
}

func (s *stage) hasCounter(counter uint64) bool {
	for i := range s.limits {
		if s.limits[i].counter == counter {
			return true
		}
	}
	return false
}

// endpointOf describes a counter to the migration, or returns nil if that need not see it.
func endpointOf(req *Request, b *rules.Binding, tier *rules.Tier) *counting.Endpoint {
	e, p := req.EndpointOf(b), b.Policy
	// A limit that is written out in a rule is never counted both ways.
	mayBeTakenForOld := e.OneMethod && !p.InRouteRule
	if len(e.PerMethod) == 0 && !mayBeTakenForOld {
		return nil
	}
	if !p.ByEndpoint() || p.Concurrent {
		return nil
	}
	return &counting.Endpoint{ID: e.ID, PerMethod: e.PerMethod, Base: tier.Counter, InCounter: p.PerEndpoint}
}

// termsOf chooses the client's rate and cost under a policy. A nil tier skips it.
func (d *Decider) termsOf(req *Request, b *rules.Binding) (tier *rules.Tier, cost int64, err error) {
	if b.Policy.Spec.SkipFunc != nil {
		if skip, err := askSkipFunc(req, b); skip || err != nil {
			return nil, 0, err
		}
	}
	tier, err = d.tierOf(req, b)
	if tier == nil || err != nil {
		return nil, 0, err
	}
	cost = b.Cost
	if b.Policy.Spec.CostFunc != nil && !b.OwnCost {
		cost, err = askCostFunc(req, b)
	}
	return tier, req.costUnder(b.Policy, cost), err
}

// tierOf returns the client's rate under a policy, or nil for off. An operator's
// override wins over RateFunc, and that over the client's plan.
func (d *Decider) tierOf(req *Request, b *rules.Binding) (tier *rules.Tier, err error) {
	tier = b.Policy.TierFor(req.Identity.Plan)
	if b.Policy.Spec.RateFunc != nil {
		tier, err = askRateFunc(req, b, tier)
		if err != nil {
			return nil, err
		}
	}
	if req.overrides != nil {
		tier = d.applyOverrides(req, b.Policy, tier)
	}
	return tier, nil
}

// costUnder returns the cost that the caller has named, or else the policy's own.
func (req *Request) costUnder(p *rules.Policy, own int64) int64 {
	if p.Concurrent || p == rules.Pause {
		return 1
	}
	if req.Costs != nil {
		if cost, named := req.Costs[p.Name]; named {
			return cost
		}
	}
	if req.Cost != 0 {
		return req.Cost
	}
	return own
}

func askSkipFunc(req *Request, b *rules.Binding) (bool, error) {
	skip := func(r api.Request) (bool, error) { return b.Policy.Spec.SkipFunc(r), nil }
	return callPolicy(b.Policy, "SkipFunc", skip, req.forApplication(b))
}

func askCostFunc(req *Request, b *rules.Binding) (int64, error) {
	cost, err := callPolicy(b.Policy, "CostFunc", b.Policy.Spec.CostFunc, req.forApplication(b))
	if err == nil && cost < 0 {
		err = fmt.Errorf("ratelimit: policy %q: CostFunc returned %d; return 0 or more", b.Policy.Name, cost)
	}
	return cost, err
}

// askRateFunc returns byPlan where the function leaves the rate to the plans. A rate of its
// own keeps the plan's soft, as an override does.
func askRateFunc(req *Request, b *rules.Binding, byPlan *rules.Tier) (*rules.Tier, error) {
	plan, err := callPolicy(b.Policy, "RateFunc", b.Policy.Spec.RateFunc, req.forApplication(b))
	if err != nil || plan == (api.Plan{}) {
		return byPlan, err
	}
	plan.Soft = plan.Soft || byPlan != nil && byPlan.Rule.Soft
	tier, err := b.Policy.TierOf(plan)
	if err != nil {
		return nil, fmt.Errorf("ratelimit: %w", err)
	}
	return tier, nil
}

// callPolicy calls one of a policy's functions, and names both in any error.
func callPolicy[T any](p *rules.Policy, name string, fn func(api.Request) (T, error), r api.Request) (value T, err error) {
	err = protect.Call(func() (err error) {
		value, err = fn(r)
		return err
	})
	if err != nil {
		err = fmt.Errorf("ratelimit: policy %q: %s: %w", p.Name, name, err)
	}
	return value, err
}

// forgives reports whether an error is a shadow's, which must not fail a request.
func (d *Decider) forgives(p *rules.Policy, err error) bool {
	if p.Shadow {
		d.Log.Seldom(slog.LevelError, p.Name, "a shadow policy failed", slog.Any("error", err))
	}
	return p.Shadow
}
