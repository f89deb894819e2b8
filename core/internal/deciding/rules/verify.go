package rules

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/route"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

// grpcRule matches a rule such as "POST /package.Service/Method".
var grpcRule = regexp.MustCompile(`^(POST +)?/(\w+\.)+[A-Z]\w*/(\w+|\*)$`)

// UnusedRules returns a mistake for each rule that matches none of a router's
// routes, each a pattern with or without a method, as in "GET /users/:id".
// It warns of a rule that leaves out most of the route that it seems to name.
func (s *Set) UnusedRules(routes []string) (unused, warnings api.Mistakes) {
	var ms, doubts mistakes
	patterns, names := make([]route.Pattern, len(routes)), make([]string, len(routes))
	for i, text := range routes {
		patterns[i] = route.Parse(splitRoute(text))
		names[i] = patterns[i].String()
	}
	for _, r := range s.Rules {
		if !slices.ContainsFunc(patterns, r.Pattern.Reaches) {
			fix := "correct or remove it"
			if grpcRule.MatchString(r.Text) {
				fix = "if it is for gRPC, call Include after registering the services, or else " + fix
			}
			ms.add(place{"routes", r.Text}, "the rule matches no route; %s (%s)", fix, spell.Fix(r.Pattern.String(), names))
		} else if slices.ContainsFunc(patterns, r.Pattern.NamesSubtree) {
			doubts.add(place{"routes", r.Text}, "the route covers all below it, but the rule does so only where the middleware is right around the ServeMux; end it in /* to be sure, or in /{$} for that path alone")
		}
	}
	return api.Mistakes(ms), api.Mistakes(doubts)
}

func splitRoute(text string) (_ route.Method, path string) {
	if name, path, ok := strings.Cut(text, " "); ok && !strings.HasPrefix(name, "/") {
		return route.MethodOf(name), strings.TrimSpace(path)
	}
	return route.AnyMethod, text
}

// BareRoutes judges routes that have no middleware. Each that a rule limits is a mistake.
// The others share one warning, unless a rule says off, or there is nothing to charge anywhere.
func (s *Set) BareRoutes(routes []string, fix string) (ruled, warnings api.Mistakes) {
	var ms, doubts mistakes
	var others []string
	for _, text := range routes {
		if policies := s.ByPattern(splitRoute(text)); policies != nil && policies.Off {
			continue
		}
		pattern := route.Parse(splitRoute(text))
		i := slices.IndexFunc(s.Rules, func(r *RouteRule) bool { return len(r.list) > 0 && r.Pattern.Reaches(pattern) })
		if i < 0 {
			others = append(others, text)
			continue
		}
		ms.add(place{"routes", s.Rules[i].Text}, "%s has no middleware in front of it, so the rule does not hold there; %s", text, fix)
	}
	if len(others) > 0 && s.LimitsRoutes() {
		doubts.add(nil, "these routes have no middleware in front of them, so no default or block holds there: %s; %s, or say off in a rule", strings.Join(others, ", "), fix)
	}
	return api.Mistakes(ms), api.Mistakes(doubts)
}

// WithoutAfterAuth returns a mistake for each policy, of the rules or of the
// lists in code, that needs the after-auth middleware.
func (s *Set) WithoutAfterAuth(inCode []Binding) []api.Mistake {
	var ms mistakes
	list := slices.Clone(s.defaults)
	for _, r := range s.Rules {
		list = append(list, r.list...)
	}
	reported := map[*Policy]bool{}
	for _, b := range append(list, inCode...) {
		if p := b.Policy; p.AfterAuth && !reported[p] {
			reported[p] = true
			ms.add(p.at, "%q is charged after authentication, but no after-auth middleware is mounted; mount one behind your authentication, or use key: ip", p.Name)
		}
	}
	return ms
}

// AfterAuthOn is WithoutAfterAuth for the policies of some routes, which are of one kind of request.
func (s *Set) AfterAuthOn(routes []string, kind string) []api.Mistake {
	var ms mistakes
	reported := map[*Policy]bool{}
	for _, text := range routes {
		for _, b := range cmp.Or(s.ByPattern(splitRoute(text)), s.Unmatched).After {
			if p := b.Policy; !reported[p] {
				reported[p] = true
				ms.add(p.at, "%q is charged after authentication, but %s have no after-auth middleware, so it counts %s by address; mount one behind your authentication, or give them a rule without it", p.Name, kind, text)
			}
		}
	}
	return ms
}

// Warnings lists what is allowed but probably not meant.
func (s *Set) Warnings() []api.Mistake {
	var ms mistakes
	if !s.LimitsRoutes() && !s.Unlimited {
		ms.add(nil, "no request is limited unless code names a policy in Limit or Take; list policies under default or routes")
	}
	if s.unreadHeader {
		ms.add(place{"clientIPHeader"}, "the header is never read, as no proxy is trusted; list yours in trustedProxies")
	}
	spellings := map[string]string{}
	for _, plan := range s.Plans() {
		if other, taken := spellings[strings.ToLower(plan)]; taken {
			ms.add(place{"policies"}, "the plans %q and %q differ only in case, and a client is on one at most; spell them alike", other, plan)
		}
		spellings[strings.ToLower(plan)] = plan
	}
	for p := range s.Policies() {
		warnOfPolicy(&ms, p)
	}
	warnOfList(&ms, place{"default"}, s.defaults)
	for _, r := range s.Rules {
		if !r.Additive {
			warnOfList(&ms, place{"routes", r.Text}, r.list)
		}
	}
	return ms
}

// minSlidingLimit is the least at which rounding the previous window up costs little.
const minSlidingLimit = 10

func warnOfPolicy(ms *mistakes, p *Policy) {
	if p.Algorithm == algorithm.SlidingWindow && slices.ContainsFunc(p.Tiers(), func(t *Tier) bool { return t.Rule.Limit < minSlidingLimit }) {
		ms.add(p.at, "with a limit under %d, a sliding window refuses up to half of a client that is within its rate; use moving-window or token-bucket", minSlidingLimit)
	}
	warnOfEstimate(ms, p.at, Bind(p))
}

func warnOfEstimate(ms *mistakes, at place, b Binding) {
	if !b.Policy.Spec.Settle {
		return
	}
	for _, t := range b.Policy.Tiers() {
		if !t.Fits(b.Cost) {
			ms.add(at, "the estimate of %d never fits in %s, so such clients are always rejected, whatever the real cost; lower it or raise that rate", b.Cost, t.Rate)
		}
	}
}

func warnOfList(ms *mistakes, at place, list []Binding) {
	for _, b := range list {
		if b.OwnCost && !b.inherited {
			warnOfEstimate(ms, at, b)
		}
	}
	enforced := slices.DeleteFunc(slices.Clone(list), func(b Binding) bool { return b.Policy.Spec.Shadow })
	if len(enforced) > 0 && !slices.ContainsFunc(enforced, func(b Binding) bool { return !b.Policy.AfterAuth }) {
		ms.add(at, "nothing is charged before authentication, so failed attempts are not limited; add a policy with key: ip")
	}
	chosen := func(b Binding) bool { return key.TraitsOf(b.Policy.Key).ClientChooses }
	if slices.ContainsFunc(enforced, func(b Binding) bool { return b.Policy.KeyedBy(key.IP, key.Network) && !chosen(b) }) {
		return
	}
	for _, b := range enforced {
		if chosen(b) {
			ms.add(at, "clients choose the key of %q, and get a fresh quota with each new value; add a policy with key: ip beside it", b.Policy.Name)
		}
	}
}
