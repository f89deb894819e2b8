// Package inspect answers an operator's questions: how a request would be
// limited, and what a client has used.
package inspect

import (
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/fromhttp"
	"github.com/ratelimit/ratelimit/core/internal/deciding/route"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/store"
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
	Stage  string `json:"stage"`
	// Rate is that of the identity's plan. An own limiter has none, nor a Key.
	Rate      string `json:"rate,omitempty"`
	Algorithm string `json:"algorithm,omitempty"`
	Cost      int64  `json:"cost,omitempty"`
	// Key has each part with its value, as in "ip=192.0.2.1".
	Key    []string `json:"key,omitempty"`
	Shadow bool     `json:"shadow,omitempty"`
	// Wait is how long a request may be held for it.
	Wait string `json:"wait,omitempty"`
	Soft bool   `json:"soft,omitempty"`
	// PeriodEnd is when the present window ends, if it is aligned or anchored.
	PeriodEnd time.Time `json:"periodEnd,omitzero"`
	// Skipped, if not empty, says why the policy is not charged.
	Skipped string `json:"skipped,omitempty"`
}

// Explain tells how a request would be limited, going by its path. It charges nothing.
func Explain(e *decide.Engine, r *http.Request, id rules.Identity) (Explanation, error) {
	set, method := e.Rules(), route.MethodOf(r.Method)
	limits := set.ByPath(method, "", r.URL, "")
	c := decide.Client{
		Context: r.Context(), Rules: set, HTTP: r, Endpoint: limits.Endpoint,
		Identity: id, Identified: true, ExemptIdentity: set.ExemptIdentities[id.ID],
	}
	var d decide.Decision
	err := fromhttp.Address(&c, e.Log())
	if err == nil {
		err = e.Decide(store.Peek, &c, limits.All, fromhttp.Lookup(r), &d)
	}
	x := Explanation{Rules: []string{}, Policies: []Charge{}, Client: c.Addr, Source: describeSource(set, r)}
	x.describeRules(set, method, route.Spellings(nil, "", r.URL))
	for i := range limits.All {
		x.Policies = append(x.Policies, describeCharge(&c, &limits.All[i], &d))
	}
	return x, err
}

func (x *Explanation) describeRules(set *rules.Set, method route.Method, paths []string) {
	var inForce []*rules.Rule
	for _, path := range paths {
		for _, rule := range set.Lookalikes(set.Match(method, path), method, path, nil) {
			if !slices.Contains(inForce, rule) {
				inForce, x.Rules = append(inForce, rule), append(x.Rules, rule.Text)
			}
		}
	}
	switch {
	case len(inForce) == 0:
		x.Why = "no rule matches, so the default applies"
	case slices.ContainsFunc(inForce, func(r *rules.Rule) bool { return r.Additive }):
		x.Why = "a rule with only shadow policies adds to the next rule, or to the default"
	case len(inForce) > 1:
		x.Why = "the path can be read in more than one way, so the rule of each reading applies"
	default:
		x.Why = "it is the most specific rule that matches"
	}
	winners := set.Match(method, paths[0])
	x.Outranked = map[string]string{}
	for r := set.NextMatch(method, paths[0], inForce); r != nil && len(winners) > 0; r = set.NextMatch(method, paths[0], inForce) {
		x.Outranked[r.Text], inForce = winners[len(winners)-1].Pattern.Beats(r.Pattern), append(inForce, r)
	}
}

func describeSource(set *rules.Set, r *http.Request) string {
	switch source, header := set.Resolver.Resolve(r).Source, set.Resolver.ForwardedHeader(r); {
	case source == clientip.Forwarded:
		return set.Resolver.Header + ", from a trusted proxy"
	case source == clientip.Fallback, source == clientip.Proxy && header != "":
		return "a trusted proxy, as " + set.Resolver.Header + " names no client behind it"
	case header != "":
		return "the peer; " + header + " is ignored, as the peer is not in trustedProxies"
	default:
		return "the peer"
	}
}

func describeCharge(c *decide.Client, b *rules.Binding, d *decide.Decision) Charge {
	p := b.Policy
	charge := Charge{Policy: p.Name, Stage: rules.BeforeAuth, Shadow: p.Shadow}
	if p.AfterAuth {
		charge.Stage = rules.AfterAuth
	}
	switch {
	case c.ExemptAddr:
		charge.Skipped = "the address is exempt"
	case p.AfterAuth && c.ExemptIdentity:
		charge.Skipped = "the identity is exempt"
	case p.Limiter == nil:
		charge.Rate, charge.Skipped = "off", "it is off on this plan"
	}
	if p.Limiter != nil {
		return charge
	}
	if p.Spec.Wait > 0 {
		charge.Wait = p.Spec.Wait.String()
	}
	charge.Algorithm, charge.Cost, charge.Key = p.Algorithm.Name, b.Cost, describeKey(c, b).parts
	for i := range d.Len() {
		if ch := d.At(i); ch.Tier.Policy == p {
			charge.Soft, charge.PeriodEnd = ch.Tier.Soft, decide.PeriodEnd(c, ch)
			if charge.Rate, charge.Skipped = ch.Tier.Rate, ""; ch.NeverFits() {
				charge.Skipped = "the cost is above the whole quota, so the request is rejected"
			}
		}
	}
	if charge.Rate == "" {
		charge.Rate = p.Base.Rate
	}
	return charge
}
