package inspect

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/decide"
	"github.com/ratelimit/ratelimit/core/internal/fromhttp"
	"github.com/ratelimit/ratelimit/core/internal/route"
	"github.com/ratelimit/ratelimit/core/internal/rules"
)

// Usage is one counter of a client's.
type Usage struct {
	decide.Check
	Key []string
	// Shared says that all clients spend it.
	Shared bool
}

// Used reports whether something is spent.
func (u *Usage) Used() bool { return u.Remaining() < u.Tier.Rule.Capacity }

// Survey reads every counter that the client determines. With reset it takes only
// the client's own, forgets them, and returns those that were in use.
func Survey(e *decide.Engine, c *decide.Client, reset bool) (found []Usage, err error) {
	seen := map[decide.CounterID]bool{}
	for _, candidate := range candidates(c.Rules, c.Endpoint) {
		key := describeKey(c, &candidate.Binding)
		if key.unknown || reset && (!key.own || candidate.Policy.Concurrent) {
			continue
		}
		counters, err := decide.CountersOf(e, c, &candidate.Binding, fromhttp.Lookup(c.HTTP))
		if err != nil {
			return nil, err
		}
		for _, counter := range counters {
			if seen[counter.ID()] {
				continue
			}
			seen[counter.ID()] = true
			check, err := decide.Read(e, c, counter)
			if reset && err == nil {
				err = decide.Reset(e, c, []decide.Counter{counter})
			}
			if err != nil {
				return nil, fmt.Errorf("ratelimit: the store: %w", err)
			}
			if u := (Usage{check, key.parts, !key.own}); u.Used() || !reset && !candidate.guess && counter.Current {
				found = append(found, u)
			}
		}
	}
	return found, nil
}

// candidate is a policy at an endpoint where it may have counters. It is a guess
// if only the router could tell whether that endpoint exists.
type candidate struct {
	rules.Binding
	guess bool
}

func candidates(set *rules.Set, given *rules.Endpoint) (all []candidate) {
	add := func(list []rules.Binding, guess bool) {
		for _, b := range list {
			if b.Policy.Limiter == nil {
				all = append(all, candidate{b, guess && b.Policy.ByEndpoint()})
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(set.Named)) {
		b := rules.Bind(set.Named[name])
		b.Endpoint = rules.NoEndpoint
		add([]rules.Binding{b}, true)
	}
	if given != rules.NoEndpoint {
		limits := set.ByRoute(given.Pattern.Method, given.Pattern)
		if add(limits.All, false); limits.OnAnyMethod != nil {
			add(limits.OnAnyMethod.All, true)
		}
	}
	add(set.Unmatched.All, true)
	for _, r := range set.Rules {
		add(r.Limits.All, r.Pattern.Prefix)
		for method := route.Method(0); method < route.AnyMethod && r.Pattern.Method == route.AnyMethod && !r.Pattern.Prefix; method++ {
			add(set.ByRoute(method, r.Pattern).All, true)
		}
	}
	return all
}
