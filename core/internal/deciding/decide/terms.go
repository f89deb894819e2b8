package decide

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/internal/support/protect"
)

// Terms finds what a policy means for one client: its rate, its cost and its key.
type Terms struct {
	overrides *overrides.Table
	now       func() int64
	log       *logbook.Log
}

// addLimits makes a limit of each policy that applies to the request, and is counted in the store.
func (t *Terms) addLimits(s *stage, earlier *Result) error {
	if earlier.Len() > 0 {
		s.firstAt = earlier.At(0).Now
		s.firstSource = earlier.At(0).Source
	}
	// A limit must not move once it is made, as the op of its open charges points into it.
	s.limits = slices.Grow(s.limits, len(s.bindings))
	s.opens = slices.Grow(s.opens[:0], len(s.bindings))[:len(s.bindings)]
	for i := range s.bindings {
		b := &s.bindings[i]
		if !b.Policy.IsInTheStore() || skips(&s.req, b.Policy, earlier) || s.has(b.Policy) {
			continue
		}
		if err := t.addLimit(s, b, earlier); err != nil && !forgives(t.log, b.Policy, err) {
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

func (t *Terms) addLimit(s *stage, b *rules.Binding, earlier *Result) error {
	tier, cost, err := t.rateAndCost(&s.req, b)
	if tier == nil || err != nil {
		return err
	}
	keyAt := len(s.keys)
	keys, err := t.AppendKey(s.keys, &s.req, b)
	if err != nil {
		return err
	}
	s.keys = keys

	counter := counterAfter(&s.req, b, tier, earlier)
	for s.hasCounter(counter) {
		counter++
	}
	s.limits = append(s.limits, Limit{})
	l := &s.limits[len(s.limits)-1]
	t.fill(l, &s.req, b, tier, counter, slices.Clip(s.keys[keyAt:]), cost)
	l.AskForOpenCharges(&s.opens[len(s.limits)-1], s.counters, s.req.Caller)
	return nil
}

// CounterOf names a tier's counter.
func CounterOf(req *Request, b *rules.Binding, tier *rules.Tier) uint64 {
	if b.Policy.PerEndpoint {
		return tier.Counter ^ req.EndpointOf(b).ID
	}
	return tier.Counter
}

// counterAfter is CounterOf for a request with earlier checks. Two limits that start-up could not
// see together, such as a Limit on a group and one on its route, may come to the same name. The
// later one in the request then takes the next number.
func counterAfter(req *Request, b *rules.Binding, tier *rules.Tier, earlier *Result) uint64 {
	counter := CounterOf(req, b, tier)
	for i := range earlier.Len() {
		if ch := earlier.At(i); ch.Counter == counter && !ch.Tier.Policy.Is(b.Policy) {
			counter++
		}
	}
	return counter
}

func (s *stage) hasCounter(counter uint64) bool {
	for i := range s.limits {
		if s.limits[i].Counter == counter {
			return true
		}
	}
	return false
}

// endpointOf describes a counter to the migration, or returns nil if that need not see it.
func endpointOf(req *Request, b *rules.Binding, tier *rules.Tier) *counting.Endpoint {
	e, p := req.EndpointOf(b), b.Policy
	// A limit that is written out in a rule is never counted both ways.
	mayBeTakenForOld := e.OneMethod && p.Origin != rules.InARule
	if len(e.PerMethod) == 0 && !mayBeTakenForOld {
		return nil
	}
	if !p.ByEndpoint() || p.Kind == rules.Slots {
		return nil
	}
	return &counting.Endpoint{ID: e.ID, PerMethod: e.PerMethod, Base: tier.Counter, InCounter: p.PerEndpoint}
}

// rateAndCost chooses the client's rate and cost under a policy. A nil tier skips it.
func (t *Terms) rateAndCost(req *Request, b *rules.Binding) (tier *rules.Tier, cost int64, err error) {
	if b.Policy.Spec.SkipFunc != nil {
		if skip, err := askSkipFunc(req, b); skip || err != nil {
			return nil, 0, err
		}
	}
	tier, err = t.tierOf(req, b)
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
func (t *Terms) tierOf(req *Request, b *rules.Binding) (tier *rules.Tier, err error) {
	tier = b.Policy.TierFor(req.Identity.Plan)
	if b.Policy.Spec.RateFunc != nil {
		tier, err = askRateFunc(req, b, tier)
		if err != nil {
			return nil, err
		}
	}
	if req.overrides != nil {
		tier = t.applyOverrides(req, b.Policy, tier)
	}
	return tier, nil
}

// OwnTier is a client's rate under a policy outside any stage, or nil for off.
func (t *Terms) OwnTier(req *Request, b *rules.Binding) (*rules.Tier, error) {
	req.overrides = t.OverridesOf(req)
	return t.tierOf(req, b)
}

// costUnder returns the cost that the caller has named, or else the policy's own.
func (req *Request) costUnder(p *rules.Policy, own int64) int64 {
	if p.Kind == rules.Slots || p.Kind == rules.Pause {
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
func forgives(log *logbook.Log, p *rules.Policy, err error) bool {
	if p.Shadow {
		log.Seldom(slog.LevelError, p.Name, "a shadow policy failed", slog.Any("error", err))
	}
	return p.Shadow
}
