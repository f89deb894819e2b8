package core

import (
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/route"
	"github.com/ratelimit/ratelimit/core/internal/spell"
)

// Verify checks the rules against a router's routes, each a pattern with or
// without a method, as in "GET /users/:id". It returns Mistakes for a rule that
// matches none, and for after-auth policies that no middleware will charge.
// Applications call their adapter's Verify, after mounting everything.
func (e *Engine) Verify(routes []string) error {
	patterns, names := make([]route.Pattern, len(routes)), make([]string, len(routes))
	for i, text := range routes {
		method := route.AnyMethod
		if name, path, ok := strings.Cut(text, " "); ok && !strings.HasPrefix(name, "/") {
			method, text = route.MethodOf(name), strings.TrimSpace(path)
		}
		patterns[i] = route.Parse(method, text)
		names[i] = patterns[i].String()
	}
	var mistakes Mistakes
	rules := e.rules.Load()
	for _, r := range rules.rules {
		if !slices.ContainsFunc(patterns, r.pattern.Reaches) {
			mistakes.add(place{"routes", r.text}, "the rule matches no route; correct or remove it (%s)", spell.Fix(r.pattern.String(), names))
		}
	}
	if e.hasAfterAuth.Load() {
		return mistakes.orNil()
	}
	var reported []*policy
	for _, b := range e.mountedBindings(rules) {
		if p := b.policy; p.afterAuth && !slices.Contains(reported, p) {
			reported = append(reported, p)
			mistakes.add(p.at, "%q is charged after authentication, but no after-auth middleware is mounted; mount one behind your authentication, or use key: ip", p.name)
		}
	}
	return mistakes.orNil()
}

func (e *Engine) mountedBindings(rules *ruleset) []binding {
	list := slices.Clone(rules.defaults)
	for _, r := range rules.rules {
		list = append(list, r.list...)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, s := range e.limits {
		own, _ := rules.limitList(s) // checked when it was mounted
		list = append(list, own...)
	}
	return list
}

// warnings lists what is allowed but probably not meant.
func (rs *ruleset) warnings() (warnings Mistakes) {
	if !rs.limitsRoutes() {
		warnings.add(nil, "no request is limited unless code names a policy in Limit or Take; list policies under default or routes")
	}
	if rs.config.ClientIPHeader != "" && len(rs.config.TrustedProxies) == 0 {
		warnings.add(place{"clientIPHeader"}, "the header is never read, as no proxy is trusted; list yours in trustedProxies")
	}
	warnings.addForList(place{"default"}, rs.defaults)
	for _, r := range rs.rules {
		if !r.additive {
			warnings.addForList(place{"routes", r.text}, r.list)
		}
	}
	return warnings
}

func (ms *Mistakes) addForList(at place, list []binding) {
	enforced := slices.DeleteFunc(slices.Clone(list), func(b binding) bool { return b.policy.spec.Shadow })
	if len(enforced) > 0 && !slices.ContainsFunc(enforced, func(b binding) bool { return !b.policy.afterAuth }) {
		ms.add(at, "nothing is charged before authentication, so failed attempts are not limited; add a policy with key: ip")
	}
	if slices.ContainsFunc(enforced, func(b binding) bool {
		return b.policy.keyedBy(keyIP) && !b.policy.keyedBy(keyHeader, keyQuery, keyParam)
	}) {
		return
	}
	for _, b := range enforced {
		if b.policy.keyedBy(keyHeader, keyQuery, keyParam) {
			ms.add(at, "clients choose the key of %q, and get a fresh quota with each new value; add a policy with key: ip beside it", b.policy.name)
		}
	}
}
