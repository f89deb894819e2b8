package core

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/clientip"
	"github.com/ratelimit/ratelimit/core/internal/route"
)

// Explanation is what the middlewares would do with a request.
type Explanation struct {
	// Rules are the rules in force, as written. None means the default alone.
	Rules []string `json:"rules"`
	// Why says in words why they are.
	Why string `json:"why"`
	// Outranked are the other rules that match, each with why it lost.
	Outranked map[string]string `json:"outranked,omitempty"`
	// Client is the resolved address, and Source says in words where it is from.
	Client netip.Addr `json:"client"`
	Source string     `json:"source"`
	// Policies are in the order of their headers.
	Policies []Charge `json:"policies"`
}

// Charge is one policy's part in an Explanation.
type Charge struct {
	Policy string `json:"policy"`
	Stage  When   `json:"stage"`
	// Rate is that of the identity's plan. An own limiter has none, nor a Key.
	Rate      string `json:"rate,omitempty"`
	Algorithm string `json:"algorithm,omitempty"`
	Cost      int64  `json:"cost,omitempty"`
	// Key has each part with its value, as in "ip=192.0.2.1".
	Key    []string `json:"key,omitempty"`
	Shadow bool     `json:"shadow,omitempty"`
	// Skipped, if not empty, says why the policy is not charged.
	Skipped string `json:"skipped,omitempty"`
}

// Explain tells how a request would be limited, going by its path. It charges
// nothing, and calls none of the policies' functions.
func (e *Engine) Explain(r *http.Request, id Identity) Explanation {
	f := flow{engine: e, rules: e.rules.Load(), ctx: r.Context(), http: r, identity: id, identified: true}
	x := Explanation{Rules: []string{}, Policies: []Charge{}, Client: f.client().Addr, Source: f.describeSource()}
	method := route.MethodOf(r.Method)
	paths := route.Spellings(nil, "", r.URL)
	var inForce []*rule
	for _, path := range paths {
		for _, rule := range f.rules.match(method, path) {
			if !slices.Contains(inForce, rule) {
				inForce, x.Rules = append(inForce, rule), append(x.Rules, rule.text)
			}
		}
	}
	switch {
	case len(inForce) == 0:
		x.Why = "no rule matches, so the default applies"
	case slices.ContainsFunc(inForce, func(r *rule) bool { return r.additive }):
		x.Why = "a rule with only shadow policies adds to the next rule, or to the default"
	case len(inForce) > 1:
		x.Why = "the path can be read in more than one way, so the rule of each reading applies"
	default:
		x.Why = "it is the most specific rule that matches"
	}
	x.Outranked = f.rules.outranked(method, paths[0], inForce)
	for _, b := range f.rules.planByPath(method, "", r).all {
		x.Policies = append(x.Policies, f.describeCharge(&b))
	}
	return x
}

func (rs *ruleset) outranked(method route.Method, path string, inForce []*rule) map[string]string {
	losers, winners := map[string]string{}, rs.match(method, path)
	for r := rs.table.Match(method, path, inForce); r != nil && len(winners) > 0; r = rs.table.Match(method, path, inForce) {
		losers[r.text], inForce = winners[len(winners)-1].pattern.Beats(r.pattern), append(inForce, r)
	}
	return losers
}

func (f *flow) describeSource() string {
	resolver := &f.rules.resolver
	switch header := resolver.ForwardedHeader(f.http); {
	case f.rules.config.ClientIP != nil:
		return "Config.ClientIP"
	case f.client().Source == clientip.Forwarded:
		return resolver.Header + ", from a trusted proxy"
	case f.client().Source == clientip.Fallback:
		return "a trusted proxy, as " + resolver.Header + " names no client behind it"
	case header != "":
		return "the peer; " + header + " is ignored, as the peer is not in trustedProxies"
	default:
		return "the peer"
	}
}

func (f *flow) describeCharge(b *binding) Charge {
	p := b.policy
	c := Charge{Policy: p.name, Stage: BeforeAuth, Shadow: p.shadow}
	if p.afterAuth {
		c.Stage = AfterAuth
	}
	switch {
	case f.exempt():
		c.Skipped = "the address is exempt"
	case p.afterAuth && f.rules.exemptIdentities[f.identity.ID]:
		c.Skipped = "the identity is exempt"
	case p.limiter == nil && p.tierFor(f.identity.Plan) == nil:
		c.Skipped = "it is off on this plan"
	}
	if p.limiter == nil {
		c.Rate, c.Algorithm, c.Cost = cmp.Or(p.spec.Plans[f.identity.Plan].Rate, p.spec.Rate), p.algorithm.Name, b.fixedCost()
		c.Key, _, _ = f.describeKey(b)
	}
	return c
}

// describeKey spells out a key. own says that it is one client's, and known that
// the flow has all that it is made of.
func (f *flow) describeKey(b *binding) (parts []string, own, known bool) {
	address := f.client().Addr.String()
	if addr := f.client().Addr; addr.Is6() {
		address = netip.PrefixFrom(addr, f.rules.config.IPv6Prefix).Masked().String()
	}
	known = true
	for _, part := range b.policy.key {
		switch part.kind {
		case keyGlobal:
			parts = append(parts, "global")
		case keyEndpoint: // named below
		case keyFunc:
			parts, known = append(parts, "function"), false
		case keyIP:
			parts, own, known = append(parts, "ip="+address), true, known && f.client().Addr.IsValid()
		default:
			if text := f.partValue(part, b, &Route{}); text != "" {
				parts, own = append(parts, fmt.Sprintf("%s=%.80q", part, text)), true
			} else {
				parts, own, known = append(parts, fmt.Sprintf("%s=%s (missing, so the address)", part, address)), true, known && f.client().Addr.IsValid()
			}
		}
	}
	if b.policy.byEndpoint() {
		parts = append(parts, "endpoint="+f.endpointOf(b).label)
	}
	return parts, own, known
}
