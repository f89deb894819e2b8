package core

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/route"
	"github.com/ratelimit/ratelimit/core/store"
)

// Usage is one counter of a subject's.
type Usage struct {
	Quota
	Algorithm string
	// Key has each part with its value, as in "ip=192.0.2.1".
	Key []string
	// Used says that something is spent, and Shared that all clients spend it.
	Used, Shared bool
}

// Usage reads every counter of the configuration that the subject determines:
// those of its own, and those that all clients share. It covers inline limits
// too; under a prefix rule, only those of Subject.Endpoint. It changes nothing.
func (e *Engine) Usage(ctx context.Context, s Subject) ([]Usage, error) {
	return e.survey(ctx, &s, false)
}

// ResetAll forgets the counters that Usage finds, except the shared ones, and
// returns those that were in use.
func (e *Engine) ResetAll(ctx context.Context, s Subject) ([]Usage, error) {
	return e.survey(ctx, &s, true)
}

func (e *Engine) survey(ctx context.Context, s *Subject, reset bool) (found []Usage, err error) {
	var f flow
	if err := f.about(ctx, e, s); err != nil {
		return nil, fmt.Errorf("ratelimit: %w", err)
	}
	type counter struct {
		id  uint64
		key string
	}
	seen := map[counter]bool{}
	for _, candidate := range f.rules.candidates(f.endpoint) {
		b := &candidate.binding
		key, own, known := f.describeKey(b)
		if !known || reset && !own {
			continue
		}
		current, err := f.tierOf(b)
		if err != nil {
			return nil, err
		}
		for _, t := range append([]*tier{current}, b.policy.tiers()...) {
			var c call
			if f.decision = (Decision{}); t == nil || f.addOp(&c, b, t, min(b.fixedCost(), t.rule.Capacity), &Route{}) != nil {
				continue
			}
			id := counter{c.ops[0].Counter, string(c.ops[0].Key)}
			if seen[id] {
				continue
			}
			seen[id] = true
			u, err := f.read(&c, reset)
			if err != nil {
				return nil, fmt.Errorf("ratelimit: the store: %w", err)
			}
			if u.Key, u.Shared = key, !own; u.Used || !reset && !candidate.guess && t == current {
				found = append(found, u)
			}
		}
	}
	return found, nil
}

// read reports the one counter of a call, and with reset then forgets it.
func (f *flow) read(c *call, reset bool) (Usage, error) {
	err := f.engine.store.apply(f.ctx, store.Peek, c.ops, false)
	ch := f.decision.at(0)
	ch.record(&c.ops[0], false)
	if reset && err == nil {
		err = f.engine.store.reset(f.ctx, c.ops)
	}
	return Usage{Quota: ch.quota(), Algorithm: ch.tier.policy.algorithm.Name, Used: ch.remaining < ch.tier.rule.Capacity}, err
}

// candidate is a policy at an endpoint where it may have counters. It is a guess
// if only the router could tell whether that endpoint exists.
type candidate struct {
	binding
	guess bool
}

func (rs *ruleset) candidates(given *endpoint) (all []candidate) {
	add := func(p *plan, guess bool) {
		for _, b := range p.all {
			if b.policy.limiter == nil {
				all = append(all, candidate{b, guess && b.policy.byEndpoint()})
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(rs.named)) {
		add(&plan{all: []binding{{policy: rs.named[name], endpoint: noEndpoint}}}, true)
	}
	if given != noEndpoint {
		add(rs.routedPlan(given.pattern.Method, given.pattern), false)
	}
	add(rs.unmatched, true)
	for _, r := range rs.rules {
		add(r.plan, r.pattern.Method == route.AnyMethod || r.pattern.Prefix)
		for method := route.Method(0); method < route.AnyMethod && r.pattern.Method == route.AnyMethod && !r.pattern.Prefix; method++ {
			add(rs.routedPlan(method, r.pattern), true)
		}
	}
	return all
}
