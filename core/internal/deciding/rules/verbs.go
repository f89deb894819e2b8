package rules

import (
	"net/url"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/deciding/route"
)

// Gin and ServeMux have no verbs. There the route /models/{model} gets /models/large:countTokens,
// and its handler looks at the verb. So where a rule names a verb of such a route, the path decides.

// Spellings appends the ways to read a request's path that these rules can tell apart.
func (s *Set) Spellings(into []string, prefix string, u *url.URL) []string {
	into = route.Spellings(into, prefix, u)
	if len(s.verbRules) == 0 {
		return into
	}
	return route.AppendVerbSpellings(into, u)
}

// verbsOf returns a route once for each verb that only the rules give it.
func (s *Set) verbsOf(pattern route.Pattern) (verbs []*patternPolicies) {
	if !pattern.LacksVerb() {
		return nil
	}
	for _, r := range s.verbRules {
		if r.Pattern.Reaches(pattern) && withVerb(verbs, r.Pattern.Verb) == nil {
			verbs = append(verbs, &patternPolicies{pattern: pattern, verb: r.Pattern.Verb})
		}
	}
	return verbs
}

// withVerb returns nil if none has the verb.
func withVerb(verbs []*patternPolicies, verb string) *patternPolicies {
	for _, v := range verbs {
		if v.verb == verb {
			return v
		}
	}
	return nil
}

// byVerb applies the rules of each verb that a route's handler may find in a path.
func (s *Set) byVerb(method route.Method, known *patternPolicies, u *url.URL, takesAny func() bool) (merged *RoutePolicies) {
	add := func(reading *patternPolicies) {
		merged = merge(merged, s.policiesOn(reading, method).ForRoute(takesAny))
	}
	var space [4]string
	spellings := append(route.Spellings(space[:0], "", u), known.pattern.LastValue(u.Path))
	for _, path := range route.AppendVerbSpellings(spellings, u) {
		if exact := withVerb(known.verbs, route.VerbOf(path)); exact != nil {
			add(exact)
			continue
		}
		add(known)
		bare := route.VerbOf(route.Bare(path))
		for _, lookalike := range known.verbs {
			if strings.EqualFold(bare, lookalike.verb) {
				add(lookalike)
			}
		}
	}
	return merged
}

// hasOwnVerb reports whether a rule makes a verb an endpoint of its own. One with only shadows
// does not, as trying a rule out would then give the verb a fresh quota under the real policies.
func hasOwnVerb(r *RouteRule) bool { return r.Pattern.Verb != "" && !r.Additive }
