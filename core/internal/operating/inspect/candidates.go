package inspect

import (
	"maps"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/deciding/route"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// candidate is a policy at an endpoint where it may have counters.
type candidate struct {
	rules.Binding
	// guess says that only the router could tell whether that endpoint exists.
	guess bool
}

// candidates returns all that the rules name, and those of one more endpoint. A
// counter may be among them more than once.
func candidates(set *rules.Set, given *rules.Endpoint) (all []candidate) {
	add := func(list []rules.Binding, guess bool) {
		for _, b := range list {
			if b.Policy.Kind != rules.OwnLimiter {
				all = append(all, candidate{b, guess && b.Policy.ByEndpoint()})
			}
		}
	}

	for _, name := range slices.Sorted(maps.Keys(set.Named)) { // as Take counts them
		b := rules.Bind(set.Named[name])
		b.Endpoint = rules.NoEndpoint
		add([]rules.Binding{b}, true)
	}
	if given != rules.NoEndpoint {
		limits := set.ByRoute(given.Pattern.Method, given.Pattern)
		add(limits.All, false)
		if limits.OnAnyMethod != nil {
			add(limits.OnAnyMethod.All, true)
		}
	}
	add(set.Unmatched.All, true)
	for _, r := range set.Rules {
		add(r.Policies.All, r.Pattern.Prefix)
		if r.Pattern.Method == route.AnyMethod && !r.Pattern.Prefix {
			for method := range route.AnyMethod {
				add(set.ByRoute(method, r.Pattern).All, true)
			}
		}
	}
	return all
}
