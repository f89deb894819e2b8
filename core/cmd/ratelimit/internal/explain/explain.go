// Package explain tells how the middlewares would limit a request, and why.
package explain

import (
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/httpmessage"
	"github.com/ratelimit/ratelimit/core/internal/deciding/message"
	"github.com/ratelimit/ratelimit/core/internal/deciding/route"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/operating/counter"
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
	Policy string   `json:"policy"`
	Stage  api.When `json:"stage"`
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

// Request tells how a request would be limited, going by its path. It charges nothing.
func Request(e *engine.Engine, r *http.Request, id api.Identity) (*Explanation, error) {
	set := e.Rules()
	method := route.MethodOf(r.Method)
	limits := set.ByPath(method, "", r.URL, "")

	req := &decide.Request{Context: r.Context(), Rules: set, Message: httpmessage.Of(r), Endpoint: limits.Endpoint}
	req.Peek = true
	req.Identify(id)
	req.ReadParams(limits.All, func(b *rules.Binding, name string) string {
		return message.PathParam(r.URL, "", b.Endpoint.Pattern, name)
	})
	if err := req.ReadAddress(e.Log); err != nil {
		return nil, err
	}
	var result decide.Result
	if err := e.Decide(req, limits.All, &result, nil); err != nil {
		return nil, err
	}

	x := &Explanation{Rules: []string{}, Policies: []Charge{}, Client: req.Addr, Source: sourceOf(set, req.Message)}
	paths := set.Spellings(nil, "", r.URL)
	inForce := rulesInForce(set, method, paths)
	for _, rule := range inForce {
		x.Rules = append(x.Rules, rule.Text)
	}
	x.Why = why(inForce)
	x.Outranked = outranked(set, method, paths[0], inForce)
	for i := range limits.All {
		x.Policies = append(x.Policies, chargeOf(req, &limits.All[i], &result))
	}
	return x, nil
}

func rulesInForce(set *rules.Set, method route.Method, paths []string) (inForce []*rules.RouteRule) {
	for _, path := range paths {
		for _, rule := range set.Lookalikes(set.Match(method, path), method, path, nil) {
			if !slices.Contains(inForce, rule) {
				inForce = append(inForce, rule)
			}
		}
	}
	return inForce
}

func why(inForce []*rules.RouteRule) string {
	switch {
	case len(inForce) == 0:
		return "no rule matches, so the default applies"
	case slices.ContainsFunc(inForce, func(r *rules.RouteRule) bool { return r.Additive }):
		return "a rule with only shadow policies adds to the next rule, or to the default"
	case len(inForce) > 1:
		return "the path can be read in more than one way, so the rule of each reading applies"
	default:
		return "it is the most specific rule that matches"
	}
}

// outranked returns the other rules that match a path, each with why it lost.
func outranked(set *rules.Set, method route.Method, path string, inForce []*rules.RouteRule) map[string]string {
	reasons := map[string]string{}
	matched := set.Match(method, path)
	if len(matched) == 0 {
		return reasons
	}
	winner := matched[len(matched)-1]
	seen := slices.Clone(inForce)
	for {
		loser := set.NextMatch(method, path, seen)
		if loser == nil {
			return reasons
		}
		reasons[loser.Text] = winner.Pattern.Beats(loser.Pattern)
		seen = append(seen, loser)
	}
}

// sourceOf says where the client's address is from.
func sourceOf(set *rules.Set, m api.Message) string {
	resolver := &set.Resolver
	source := resolver.Resolve(m).Source
	header := resolver.ForwardedHeader(m)
	switch {
	case source == clientip.Forwarded:
		return resolver.Header + ", from a trusted proxy"
	case source == clientip.Fallback, source == clientip.OnlyProxies, source == clientip.Proxy && header != "":
		return "a trusted proxy, as " + resolver.Header + " names no client behind it"
	case header != "":
		return "the peer; " + header + " is ignored, as the peer is not in trustedProxies"
	default:
		return "the peer"
	}
}

func chargeOf(req *decide.Request, b *rules.Binding, result *decide.Result) Charge {
	p := b.Policy
	charge := Charge{Policy: p.Name, Stage: api.BeforeAuth, Shadow: p.Shadow, Skipped: exemption(req, p)}
	if p.AfterAuth {
		charge.Stage = api.AfterAuth
	}
	if p.Kind == rules.OwnLimiter {
		return charge
	}
	charge.Algorithm = p.Algorithm.Name
	charge.Cost = b.Cost
	charge.Key = counter.DescribeKey(req, b).Parts
	if p.Spec.Wait > 0 {
		charge.Wait = p.Spec.Wait.String()
	}

	check := checkOf(result, p)
	switch {
	case charge.Skipped != "":
		charge.Rate = p.Base.Rate
	case check == nil:
		charge.Rate = "off"
		charge.Skipped = "it is off on this plan"
	default:
		charge.Rate = check.Tier.Rate
		charge.Soft = check.Tier.Rule.Soft
		charge.PeriodEnd = check.PeriodEnd(req.Identity.Anchor)
		if check.NeverFits() {
			charge.Skipped = "the cost is above the whole quota, so the request is rejected"
		}
	}
	return charge
}

// exemption says why the client skips a policy, or is empty.
func exemption(req *decide.Request, p *rules.Policy) string {
	switch {
	case req.ExemptAddr:
		return "the address is exempt"
	case req.ExemptIdentity && p.AfterAuth:
		return "the identity is exempt"
	default:
		return ""
	}
}

func checkOf(result *decide.Result, p *rules.Policy) *decide.Check {
	for i := range result.Len() {
		if ch := result.At(i); ch.Tier.Policy == p {
			return ch
		}
	}
	return nil
}
