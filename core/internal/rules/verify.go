package rules

import (
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/key"
	"github.com/ratelimit/ratelimit/core/internal/route"
	"github.com/ratelimit/ratelimit/core/internal/spell"
)

// UnusedRules returns a mistake for each rule that matches none of a router's
// routes, each a pattern with or without a method, as in "GET /users/:id".
func (s *Set) UnusedRules(routes []string) (ms Mistakes) {
	patterns, names := make([]route.Pattern, len(routes)), make([]string, len(routes))
	for i, text := range routes {
		method := route.AnyMethod
		if name, path, ok := strings.Cut(text, " "); ok && !strings.HasPrefix(name, "/") {
			method, text = route.MethodOf(name), strings.TrimSpace(path)
		}
		patterns[i] = route.Parse(method, text)
		names[i] = patterns[i].String()
	}
	for _, r := range s.Rules {
		if !slices.ContainsFunc(patterns, r.Pattern.Reaches) {
			ms.add(place{"routes", r.Text}, "the rule matches no route; correct or remove it (%s)", spell.Fix(r.Pattern.String(), names))
		}
	}
	return ms
}

// WithoutAfterAuth returns a mistake for each policy, of the rules or of the
// lists in code, that needs the after-auth middleware.
func (s *Set) WithoutAfterAuth(inCode []Binding) (ms Mistakes) {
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

// Warnings lists what is allowed but probably not meant.
func (s *Set) Warnings() (ms Mistakes) {
	if !s.LimitsRoutes() && !s.Unlimited {
		ms.add(nil, "no request is limited unless code names a policy in Limit or Take; list policies under default or routes")
	}
	if s.Spec.ClientIPHeader != "" && len(s.Spec.TrustedProxies) == 0 {
		ms.add(place{"clientIPHeader"}, "the header is never read, as no proxy is trusted; list yours in trustedProxies")
	}
	warnOfList(&ms, place{"default"}, s.defaults)
	for _, r := range s.Rules {
		if !r.Additive {
			warnOfList(&ms, place{"routes", r.Text}, r.list)
		}
	}
	return ms
}

func warnOfList(ms *Mistakes, at place, list []Binding) {
	enforced := slices.DeleteFunc(slices.Clone(list), func(b Binding) bool { return b.Policy.Spec.Shadow })
	if len(enforced) > 0 && !slices.ContainsFunc(enforced, func(b Binding) bool { return !b.Policy.AfterAuth }) {
		ms.add(at, "nothing is charged before authentication, so failed attempts are not limited; add a policy with key: ip")
	}
	chosen := func(b Binding) bool { return b.Policy.KeyedBy(key.Header, key.Query, key.Param) }
	if slices.ContainsFunc(enforced, func(b Binding) bool { return b.Policy.KeyedBy(key.IP) && !chosen(b) }) {
		return
	}
	for _, b := range enforced {
		if chosen(b) {
			ms.add(at, "clients choose the key of %q, and get a fresh quota with each new value; add a policy with key: ip beside it", b.Policy.Name)
		}
	}
}
