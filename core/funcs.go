package core

import "fmt"

// request is the view of the flow for the application's functions.
func (f *flow) request(b *binding) Request {
	return Request{Context: f.ctx, HTTP: f.http, IP: f.client().Addr, Identity: f.identity, Endpoint: f.endpointOf(b).label}
}

// applyFuncs lets a policy's functions change its tier and cost. A nil tier skips it.
func (f *flow) applyFuncs(b *binding, cost int64) (*tier, int64, error) {
	p, r := b.policy, f.request(b)
	if p.spec.SkipFunc != nil {
		skip, err := callFunc(p, "SkipFunc", func(r Request) (bool, error) { return p.spec.SkipFunc(r), nil }, r)
		if skip || err != nil {
			return nil, 0, err
		}
	}
	t, err := f.tierOf(b)
	if p.spec.CostFunc == nil || b.cost != 0 || t == nil {
		return t, cost, err
	}
	cost, err = callFunc(p, "CostFunc", p.spec.CostFunc, r)
	if err == nil && cost < 0 {
		err = fmt.Errorf("ratelimit: policy %q: CostFunc returned %d; return 0 or more", p.name, cost)
	}
	return t, cost, err
}

// tierOf returns the rate in force: RateFunc's, the plan's or the policy's own.
func (f *flow) tierOf(b *binding) (*tier, error) {
	p := b.policy
	if p.spec.RateFunc != nil {
		plan, err := callFunc(p, "RateFunc", p.spec.RateFunc, f.request(b))
		if err != nil {
			return nil, err
		}
		if plan != (Plan{}) {
			return f.rules.dynamicTier(p, plan)
		}
	}
	return p.tierFor(f.identity.Plan), nil
}

func (rs *ruleset) dynamicTier(p *policy, plan Plan) (*tier, error) {
	t, ok := p.dynamic.Get(plan)
	if !ok {
		c := compiler{ruleset: rs}
		if t = c.tier(p.at.field("RateFunc"), p, plan); len(c.Mistakes) > 0 {
			return nil, fmt.Errorf("ratelimit: %w", c.Mistakes)
		}
		p.dynamic.Put(plan, t)
	}
	return t, nil
}

// callFunc calls one of the application's functions, and turns a panic into an error.
func callFunc[T any](p *policy, name string, fn func(Request) (T, error), r Request) (value T, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
		if err != nil {
			err = fmt.Errorf("ratelimit: policy %q: %s: %w", p.name, name, err)
		}
	}()
	return fn(r)
}
