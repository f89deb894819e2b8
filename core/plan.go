package core

import (
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/internal/route"
)

// unmatched labels the one endpoint of all requests that match no route or rule.
const unmatched = "unmatched"

// endpoint is a route, or a rule where the router names no route.
type endpoint struct {
	id      uint64
	label   string
	pattern route.Pattern
	routed  bool // the router chose it
}

func newEndpoint(label string) *endpoint {
	return &endpoint{id: fingerprint(label), label: label}
}

func endpointOf(p route.Pattern) *endpoint {
	return &endpoint{id: fingerprint(p.Shape()), label: p.String(), pattern: p}
}

// plan is what the middlewares charge for the requests of one endpoint.
type plan struct {
	endpoint *endpoint
	// all is before and after together, in the order listed. public is before and
	// those of after that the endpoint's own rule names.
	all, before, after, public []binding
	// stateful says that charges are revisited later in the request.
	stateful bool
	// merged says that the path can be read in several ways, with different rules.
	merged                bool
	reach, reachWithSlash atomic.Pointer[reach]
}

// routePlans holds the plans of one router pattern, made as methods are seen.
type routePlans struct {
	pattern  route.Pattern
	byMethod [route.Methods]atomic.Pointer[plan]
}

// planFor finds the plan for a request.
func (rs *ruleset) planFor(r *http.Request, rt *Route) *plan {
	if !rs.needsRoute {
		return rs.unmatched
	}
	method := route.MethodOf(r.Method)
	if prefix := rt.prefix(); prefix != "" {
		if p := rs.planByPath(method, prefix, r); p != rs.unmatched {
			return p
		}
	}
	if p := rs.planByPattern(method, rt.Pattern()); p != nil {
		return p
	}
	return rs.planByPath(method, "", r)
}

// planByPattern returns nil if the router gave no pattern or a catch-all.
func (rs *ruleset) planByPattern(method route.Method, pattern string) *plan {
	if pattern == "" {
		return nil
	}
	plans, known := rs.routed.Get(pattern)
	if !known {
		// A full cache means that the patterns are not a router's fixed set.
		plans, known = rs.routed.Put(pattern, &routePlans{pattern: route.Parse(route.AnyMethod, pattern)})
	}
	if !known || plans.pattern.Prefix {
		return nil
	}
	p := plans.byMethod[method].Load()
	if p == nil {
		p = rs.routedPlan(method, plans.pattern)
		plans.byMethod[method].Store(p)
	}
	return p
}

func (rs *ruleset) routedPlan(method route.Method, pattern route.Pattern) *plan {
	pattern.Method = method
	e := endpointOf(pattern)
	e.routed = true
	return rs.newPlan(e, rs.match(method, pattern.Path()))
}

// planByPath applies the rules of every spelling of the path, since we cannot
// know which of them the handler will go by.
func (rs *ruleset) planByPath(method route.Method, prefix string, r *http.Request) (merged *plan) {
	var paths [4]string
	for _, path := range route.Spellings(paths[:0], prefix, r.URL) {
		p := rs.unmatched
		if best := rs.table.Match(method, path, nil); best != nil {
			p = rs.planOfRule(best, method, path)
		}
		if merged != nil && merged != p {
			p = planOf(merged.endpoint, union(merged.all, p.all))
			p.merged = true
		}
		merged = p
	}
	return merged
}

func (rs *ruleset) planOfRule(best *rule, method route.Method, path string) *plan {
	if best.additive {
		// Shadows on top of a rule must not move its endpoint.
		if matched := rs.match(method, path); len(matched) > 1 {
			return rs.newPlan(matched[len(matched)-1].plan.endpoint, matched)
		}
	}
	return best.plan
}

// match returns the most specific rule, and while that has only shadows, the next.
func (rs *ruleset) match(method route.Method, path string) (rules []*rule) {
	for {
		r := rs.table.Match(method, path, rules)
		if r == nil {
			return rules
		}
		if rules = append(rules, r); !r.additive {
			return rules
		}
	}
}

// newPlan joins the lists of the rules that match returned.
func (rs *ruleset) newPlan(e *endpoint, rules []*rule) *plan {
	var list []binding
	if len(rules) == 0 || rules[len(rules)-1].additive {
		list = slices.Clone(rs.defaults)
	}
	for i := range list {
		list[i].endpoint = e
		if len(rules) > 0 && !e.routed {
			list[i].endpoint = rs.unmatched.endpoint // as without the shadows
		}
	}
	for _, r := range slices.Backward(rules) {
		from := len(list)
		list = union(list, r.list)
		for i := from; i < len(list); i++ {
			list[i].endpoint = e
		}
	}
	return planOf(e, list)
}

// union returns a new list with each policy once, at its highest cost.
func union(a, b []binding) []binding {
	list := slices.Clone(a)
	for _, next := range b {
		if i := slices.IndexFunc(list, func(other binding) bool { return other.policy.is(next.policy) }); i < 0 {
			list = append(list, next)
		} else if next.fixedCost() > list[i].fixedCost() {
			list[i].cost = next.fixedCost()
		}
	}
	return list
}

func planOf(e *endpoint, list []binding) *plan {
	p := &plan{endpoint: e, all: list}
	for _, b := range list {
		if b.policy.afterAuth {
			p.after = append(p.after, b)
		} else {
			p.before = append(p.before, b)
		}
		if !b.policy.afterAuth || b.ownRule() {
			p.public = append(p.public, b)
		}
		p.stateful = p.stateful || b.policy.adjustable() || b.policy.limiter != nil
	}
	return p
}

func (b *binding) ownRule() bool { return b.rule != nil && !b.inherited }

// param returns a path parameter by the name that the rule or the router gives it.
func (f *flow) param(name string, b *binding, rt *Route) string {
	e := f.endpointOf(b)
	if b.rule != nil && e.routed {
		if i := b.rule.pattern.Position(name); i >= 0 && e.pattern.Segments[i].Param {
			name = e.pattern.Segments[i].Text
		} else if i >= 0 {
			return e.pattern.Segments[i].Text
		}
	}
	if value := rt.param(name); value != "" {
		return value
	}
	// A middleware in front of the router has to read the path itself.
	for _, prefix := range [...]string{rt.prefix(), ""} {
		for _, path := range route.Spellings(nil, prefix, f.http.URL) {
			if value := e.pattern.Value(name, path); value != "" {
				return value
			}
		}
	}
	return ""
}
