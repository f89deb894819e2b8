// Package rules compiles a configuration into immutable rules, and tells which
// limits a route has. It holds no counter and sees no traffic.
//
// A [Set] has policies. Each [Policy] has a [Tier] for each of its rates, and a
// [Binding] wherever a list names it. [RoutePolicies] are the bindings of one endpoint.
// The files named compile build all that, and check it.
package rules

import (
	"fmt"
	"iter"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/deciding/route"
	"github.com/ratelimit/ratelimit/core/internal/support/memo"
	"github.com/ratelimit/ratelimit/core/store"
)

// Set is one version of the configuration, checked and ready to run. Only its
// caches change. It is safe for concurrent use.
type Set struct {
	Named map[string]*Policy
	Rules []*RouteRule
	// Unmatched is the policies of requests that match no route or rule.
	Unmatched *RoutePolicies
	// NeedsRoute is false when the policies are the same on every route.
	NeedsRoute bool
	// HasParamKeys says that some policy counts by a path parameter.
	HasParamKeys bool
	// Unlimited says that any name in code stands for no limit.
	Unlimited bool

	Headers    api.HeaderMode
	IPv6Prefix int
	Resolver   clientip.Resolver
	// ClientIP is the application's own way to find an address, or nil.
	ClientIP         func(*http.Request) netip.Addr
	ExemptIPs        clientip.Ranges
	ExemptIdentities map[string]bool

	// These serve the lists that code gives to Limit and Take, too.
	store          store.Store
	algorithms     map[string]*algorithm.Algorithm
	limiters       map[string]api.Limiter
	onStoreFailure api.FailureMode
	allShadows     bool

	defaults []Binding
	// hasDefault is also true of a default that is off.
	hasDefault bool
	// unreadHeader says that clientIPHeader is set, and no proxy is trusted.
	unreadHeader bool

	table route.Table[*RouteRule]
	// lowerCase has the same rules in lower case, and hasCapitals says that they differ.
	lowerCase   route.Table[*RouteRule]
	hasCapitals bool
	// verbRules are those of Rules whose pattern has a verb.
	verbRules []*RouteRule

	byPattern memo.Map[string, *patternPolicies]
	takeLists memo.Map[string, []Binding]
}

// RouteRule is one entry under routes.
type RouteRule struct {
	Text    string
	Pattern route.Pattern
	// Additive says that the rule has only shadows, and so replaces nothing.
	Additive bool
	// Policies serves the requests that reach the rule by their path.
	Policies *RoutePolicies

	list []Binding
}

// Unlimited returns rules that limit nothing.
func Unlimited() *Set {
	return &Set{Unlimited: true, Headers: api.HeadersIETF, Unmatched: &RoutePolicies{Endpoint: NewEndpoint(Unmatched), Off: true}}
}

// HasLimiters reports whether any list can have an own limiter.
func (s *Set) HasLimiters() bool { return len(s.limiters) > 0 }

// LimitsRoutes reports whether the middlewares have anything to charge.
func (s *Set) LimitsRoutes() bool {
	return len(s.defaults) > 0 || slices.ContainsFunc(s.Rules, func(r *RouteRule) bool { return len(r.list) > 0 })
}

// AlgorithmsInUse returns the default algorithm, and those that the policies name.
func (s *Set) AlgorithmsInUse() []*algorithm.Algorithm {
	used := []*algorithm.Algorithm{algorithm.FixedWindow}
	for p := range s.Policies() {
		if p.Algorithm != nil && p.Kind != Slots && !slices.Contains(used, p.Algorithm) {
			used = append(used, p.Algorithm)
		}
	}
	return used
}

// Policies yields the named policies, and then the inline ones of the default and
// of the rules.
func (s *Set) Policies() iter.Seq[*Policy] {
	return func(yield func(*Policy) bool) {
		for _, name := range slices.Sorted(maps.Keys(s.Named)) {
			if !yield(s.Named[name]) {
				return
			}
		}
		lists := [][]Binding{s.defaults}
		for _, r := range s.Rules {
			lists = append(lists, r.list)
		}
		for _, b := range slices.Concat(lists...) {
			if b.Policy.Origin != UnderPolicies && !b.inherited && !yield(b.Policy) {
				return
			}
		}
	}
}

// VersionOf returns a policy of earlier rules as these have it. If they do not, as with a
// rate in code, it returns that policy.
func (s *Set) VersionOf(earlier *Policy) *Policy {
	for p := range s.Policies() {
		if p.id == earlier.id && p.Base != nil && slices.Contains(earlier.counters, p.Base.Counter) {
			return p
		}
	}
	return earlier
}

// Names returns those of the policies that have counters, each once, in the order of Policies.
func (s *Set) Names() (names []string) {
	for p := range s.Policies() {
		if p.Kind != OwnLimiter && !slices.Contains(names, p.Name) {
			names = append(names, p.Name)
		}
	}
	return names
}

// Plans returns the names of all plans, in order.
func (s *Set) Plans() (names []string) {
	for p := range s.Policies() {
		names = slices.AppendSeq(names, maps.Keys(p.Spec.Plans))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// LimitList compiles the arguments of Limit.
func (s *Set) LimitList(entries []string) ([]Binding, error) {
	return s.listInCode("Limit", entries, site{id: "Limit", perEndpoint: true})
}

// TakeList returns the policies that one argument of Take stands for.
func (s *Set) TakeList(entry string) ([]Binding, error) {
	if list, ok := s.takeLists.Get(entry); ok {
		return list, nil
	}
	if entry == PauseEntry {
		return s.takeLists.Put(PauseEntry, s.pauseList()), nil
	}
	name := strings.Clone(entry) // keeps the caller's arguments off the heap
	list, err := s.listInCode("Take", []string{name}, site{id: "Take " + rate.Tidy(name)})
	if err != nil {
		return nil, err
	}
	if hasLimiter(list) {
		return nil, fmt.Errorf("%q is an own limiter, which only middleware can ask; call it yourself", name)
	}
	return s.takeLists.Put(name, list), nil
}

func (s *Set) listInCode(function string, entries []string, where site) ([]Binding, error) {
	if s.Unlimited {
		return nil, nil
	}
	c := Compiler{Set: s}
	specs := make(api.List, len(entries))
	for i, entry := range entries {
		specs[i].Use = entry
	}
	where.at = place{function + "(" + strings.Join(entries, ", ") + ")"}
	list := c.list(specs, where)
	if len(list) == 0 && len(c.mistakes) == 0 {
		c.add(where.at, "this limits nothing; pass a rate or a policy's name")
	}
	for i := range c.mistakes {
		c.mistakes[i].Path = where.at
	}
	return list, c.orNil()
}
