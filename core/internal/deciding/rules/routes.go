package rules

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/internal/deciding/route"
)

// This file finds a request's policies. Where the router names the route, its pattern
// selects the rules, once for all its requests. Elsewhere only the path can, and we
// cannot know how the handler will read that, so the rules of every reading apply.

// patternPolicies holds the policies of one router pattern, made as methods are seen.
type patternPolicies struct {
	pattern route.Pattern
	// root is the path at which a catch-all starts.
	root string
	// verbs has the route again for each verb that only the rules give it. There verb is set.
	verbs    []*patternPolicies
	verb     string
	byMethod [route.Methods]atomic.Pointer[RoutePolicies]
}

func (s *Set) patternOf(text string) *patternPolicies {
	if known, ok := s.byPattern.Get(text); ok {
		return known
	}
	pattern := route.Parse(route.AnyMethod, text)
	return s.byPattern.Put(text, &patternPolicies{pattern: pattern, root: strings.TrimSuffix(pattern.Path(), "*"), verbs: s.verbsOf(pattern)})
}

// routeOf returns nil if the router gave no pattern or a catch-all.
func (s *Set) routeOf(pattern string) *patternPolicies {
	if pattern == "" {
		return nil
	}
	if known := s.patternOf(pattern); !known.pattern.Prefix {
		return known
	}
	return nil
}

// ByRequest returns the policies of a request to which the router has given a pattern, which may
// be empty. takesAny reports whether that route takes any method.
func (s *Set) ByRequest(method route.Method, pattern string, u func() *url.URL, takesAny func() bool) *RoutePolicies {
	switch known := s.routeOf(pattern); {
	case known == nil:
		return s.ByPath(method, "", u(), pattern)
	case len(known.verbs) > 0:
		return s.byVerb(method, known, u(), takesAny)
	default:
		return s.policiesOn(known, method).ForRoute(takesAny)
	}
}

// ByPattern returns the policies of a router's route, whatever the path, or nil if the router
// gave no pattern or a catch-all.
func (s *Set) ByPattern(method route.Method, pattern string) *RoutePolicies {
	if known := s.routeOf(pattern); known != nil {
		return s.policiesOn(known, method)
	}
	return nil
}

func (s *Set) policiesOn(known *patternPolicies, method route.Method) *RoutePolicies {
	policies := known.byMethod[method].Load()
	if policies == nil {
		policies = s.compileRoute(method, known.pattern, known.verb)
		known.byMethod[method].Store(policies)
	}
	return policies
}

// ByRoute is ByPattern for a pattern that has been read, without the cache.
func (s *Set) ByRoute(method route.Method, pattern route.Pattern) *RoutePolicies {
	return s.compileRoute(method, pattern, "")
}

// compileRoute returns the policies of a route. verb, if not empty, is that of the path.
func (s *Set) compileRoute(method route.Method, pattern route.Pattern, verb string) *RoutePolicies {
	pattern.Method = method
	requested := pattern.Canonical()
	requested.Verb = cmp.Or(pattern.Verb, verb)
	rules := s.Match(method, requested.Path())
	if requested.Verb != "" && slices.ContainsFunc(rules, hasOwnVerb) {
		pattern = requested
	}
	policies := s.policiesOf(routedEndpoint(pattern), rules)

	// Where the route takes any method, only a rule that names one tells them apart.
	list := slices.Clone(policies.All)
	differs := false
	for i, b := range list {
		if b.Policy.ByEndpoint() && !b.InOwnRule() {
			list[i].Endpoint = policies.Endpoint.AllMethods
			differs = true
		}
	}
	if differs {
		policies.OnAnyMethod = newRoutePolicies(policies.Endpoint, list)
	}
	return policies
}

// EndpointFor returns the endpoint at which a route's own rule counts.
func (s *Set) EndpointFor(pattern route.Pattern) *Endpoint {
	if r := s.table.Match(pattern.Method, pattern.Path(), nil); r != nil && r.Pattern.Method == route.AnyMethod && !pattern.Prefix {
		return routedEndpoint(pattern).AllMethods
	}
	return EndpointOf(pattern)
}

// EndpointNamed returns the endpoint of a text such as "GET /users/{id}", or for "" none.
func (s *Set) EndpointNamed(text string) (*Endpoint, error) {
	if text == "" {
		return NoEndpoint, nil
	}
	pattern, err := route.ParseEndpoint(text)
	if err != nil {
		return nil, fmt.Errorf("ratelimit: the subject's endpoint: %w", err)
	}
	e := s.EndpointFor(pattern)
	e.Label = "" // it may be a client's text, and labels reach metrics
	return e, nil
}

// ByPath applies the rules of every spelling of a path, since we cannot know
// which of them the handler will go by. prefix is what was stripped from it, and
// catchAll the router's pattern, if it gave one.
func (s *Set) ByPath(method route.Method, prefix string, u *url.URL, catchAll string) (merged *RoutePolicies) {
	if len(s.Rules) == 0 {
		return s.Unmatched
	}
	var space [4]string
	var rules [4]*RouteRule
	subtree := s.subtreeRule(method, catchAll)
	for _, path := range s.Spellings(space[:0], prefix, u) {
		best := s.table.Match(method, path, nil)
		also := s.Lookalikes(rules[:0], method, path, best)
		if subtree != nil && outranks(subtree, best) {
			// For the root and for off, taking the rule at its word could lift every limit.
			if len(subtree.Pattern.Segments) == 0 || len(subtree.list) == 0 || subtree.Additive {
				also = append(also, subtree)
			} else {
				best = subtree
			}
		}
		merged = merge(merged, s.policiesByRule(best, method, path))
		for _, r := range also {
			merged = merge(merged, r.Policies)
		}
	}
	return merged
}

// outranks reports whether a subtree's rule is more specific than the path's best, which may be nil.
func outranks(subtree, best *RouteRule) bool {
	return best == nil || best.Pattern.Prefix && len(best.Pattern.Segments) < len(subtree.Pattern.Segments)
}

// merge returns the policies of two readings of a path. It is off only if both are.
func merge(a, b *RoutePolicies) *RoutePolicies {
	switch {
	case a == nil:
		return b
	case a == b || len(b.All) == 0 && (b.Off || !a.Off):
		return a
	default:
		return newRoutePolicies(a.Endpoint, union(a.All, b.All))
	}
}

// Lookalikes appends the rules that match a path only to a router that ignores
// letter case or a format. They apply beside best, the path's own.
func (s *Set) Lookalikes(into []*RouteRule, method route.Method, path string, best *RouteRule) []*RouteRule {
	add := func(spelling string) {
		r := s.lowerCase.Match(method, spelling, nil)
		if r != nil && r != best && !slices.Contains(into, r) && !r.Pattern.Matches(path) {
			into = append(into, r)
		}
	}
	lower := strings.ToLower(path)
	if lower != path || s.hasCapitals {
		add(lower)
	}
	if bare := route.Bare(lower); bare != lower {
		add(bare)
	}
	return into
}

// subtreeRule returns the rule that names a ServeMux's catch-all as the mux does,
// by a final slash, or nil.
func (s *Set) subtreeRule(method route.Method, catchAll string) *RouteRule {
	if catchAll == "" {
		return nil
	}
	known := s.patternOf(catchAll)
	if r := s.table.Match(method, known.root, nil); r != nil && r.Pattern.NamesSubtree(known.pattern) {
		return r
	}
	return nil
}

func (s *Set) policiesByRule(best *RouteRule, method route.Method, path string) *RoutePolicies {
	if best == nil {
		return s.Unmatched
	}
	if best.Additive {
		// Shadows on top of a rule must not move its endpoint.
		if matched := s.Match(method, path); len(matched) > 1 {
			return s.policiesOf(matched[len(matched)-1].Policies.Endpoint, matched)
		}
	}
	return best.Policies
}

// Match returns the most specific rule, and while that has only shadows, the next.
func (s *Set) Match(method route.Method, path string) (rules []*RouteRule) {
	for {
		r := s.NextMatch(method, path, rules)
		if r == nil {
			return rules
		}
		rules = append(rules, r)
		if !r.Additive {
			return rules
		}
	}
}

// NextMatch returns the most specific rule for a path other than those given, or nil.
func (s *Set) NextMatch(method route.Method, path string, except []*RouteRule) *RouteRule {
	return s.table.Match(method, path, except)
}

// policiesOf joins the lists of the rules that Match returned.
func (s *Set) policiesOf(e *Endpoint, rules []*RouteRule) *RoutePolicies {
	var list []Binding
	if len(rules) == 0 || rules[len(rules)-1].Additive {
		list = slices.Clone(s.defaults)
	}
	for i := range list {
		list[i].Endpoint = e
		if len(rules) > 0 && !e.Routed {
			list[i].Endpoint = s.Unmatched.Endpoint // as without the shadows
		}
	}
	for _, r := range slices.Backward(rules) {
		from := len(list)
		list = union(list, r.list)
		for i := from; i < len(list); i++ {
			list[i].Endpoint = e
			if e.Routed && list[i].InOwnRule() && r.Pattern.Method == route.AnyMethod {
				list[i].Endpoint = e.AllMethods
			}
		}
	}
	policies := newRoutePolicies(e, list)
	policies.Off = len(list) == 0 && (len(rules) > 0 || s.hasDefault)
	return policies
}
