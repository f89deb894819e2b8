package rules

import (
	"net/url"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/internal/route"
)

// patternLimits holds the limits of one router pattern, made as methods are seen.
type patternLimits struct {
	pattern  route.Pattern
	byMethod [route.Methods]atomic.Pointer[RouteLimits]
}

// ByPattern returns the limits of a router's route, or nil if the router gave no
// pattern or a catch-all.
func (s *Set) ByPattern(method route.Method, pattern string) *RouteLimits {
	if pattern == "" {
		return nil
	}
	known, ok := s.byPattern.Get(pattern)
	if !ok {
		known = s.byPattern.Put(pattern, &patternLimits{pattern: route.Parse(route.AnyMethod, pattern)})
	}
	if known.pattern.Prefix {
		return nil
	}
	limits := known.byMethod[method].Load()
	if limits == nil {
		limits = s.ByRoute(method, known.pattern)
		known.byMethod[method].Store(limits)
	}
	return limits
}

// ByRoute is ByPattern for a pattern that has been read, without the cache.
func (s *Set) ByRoute(method route.Method, pattern route.Pattern) *RouteLimits {
	pattern.Method = method
	e := EndpointOf(pattern)
	e.Routed = true
	return s.limitsOf(e, s.Match(method, pattern.Path()))
}

// ByPath applies the rules of every spelling of a path, since we cannot know
// which of them the handler will go by. prefix is what was stripped from it.
func (s *Set) ByPath(method route.Method, prefix string, u *url.URL) (merged *RouteLimits) {
	if len(s.Rules) == 0 {
		return s.Unmatched
	}
	var paths [4]string
	for _, path := range route.Spellings(paths[:0], prefix, u) {
		limits := s.bySpelling(method, path)
		if merged != nil && merged != limits {
			limits = newRouteLimits(merged.Endpoint, union(merged.All, limits.All))
		}
		merged = limits
	}
	return merged
}

func (s *Set) bySpelling(method route.Method, path string) *RouteLimits {
	best := s.table.Match(method, path, nil)
	if best == nil {
		return s.Unmatched
	}
	if best.Additive {
		// Shadows on top of a rule must not move its endpoint.
		if matched := s.Match(method, path); len(matched) > 1 {
			return s.limitsOf(matched[len(matched)-1].Limits.Endpoint, matched)
		}
	}
	return best.Limits
}

// Match returns the most specific rule, and while that has only shadows, the next.
func (s *Set) Match(method route.Method, path string) (rules []*Rule) {
	for {
		r := s.NextMatch(method, path, rules)
		if r == nil {
			return rules
		}
		if rules = append(rules, r); !r.Additive {
			return rules
		}
	}
}

// NextMatch returns the most specific rule for a path other than those given, or nil.
func (s *Set) NextMatch(method route.Method, path string, except []*Rule) *Rule {
	return s.table.Match(method, path, except)
}

// limitsOf joins the lists of the rules that Match returned.
func (s *Set) limitsOf(e *Endpoint, rules []*Rule) *RouteLimits {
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
		}
	}
	return newRouteLimits(e, list)
}
