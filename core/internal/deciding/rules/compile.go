package rules

import (
	"cmp"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/route"
	"github.com/ratelimit/ratelimit/core/store"
)

// Compiler turns a configuration into a Set, one part at a time, and collects what
// is wrong with it. Call its methods in the order in which they stand here. Those
// that return a value have filled in its default.
type Compiler struct {
	*Set
	mistakes
}

// NewCompiler starts on a Set whose policies may name these algorithms and limiters.
func NewCompiler(s store.Store, custom []*algorithm.Algorithm, limiters map[string]api.Limiter) *Compiler {
	c := &Compiler{Set: &Set{store: s, limiters: limiters, algorithms: map[string]*algorithm.Algorithm{}}}
	for _, a := range append(algorithm.Builtin(), custom...) {
		switch {
		case a == nil || a.Name == "" || a.Step == nil:
			c.add(place{"algorithms"}, "a custom algorithm is incomplete; give it a Name and a Step")
		case c.algorithms[strings.ToLower(a.Name)] != nil:
			c.add(place{"algorithms"}, "two algorithms are named %q; rename one", a.Name)
		default:
			c.algorithms[strings.ToLower(a.Name)] = a
		}
	}
	return c
}

// OnStoreFailure sets the mode of the policies that have none of their own.
func (c *Compiler) OnStoreFailure(mode api.FailureMode) api.FailureMode {
	c.onStoreFailure = c.failureMode(place{"onStoreFailure"}, cmp.Or(mode, api.FailLocal))
	return c.onStoreFailure
}

// Headers selects the quota headers.
func (c *Compiler) Headers(mode api.HeaderMode) api.HeaderMode {
	c.Set.Headers = oneOf(&c.mistakes, place{"headers"}, cmp.Or(mode, api.HeadersIETF),
		api.HeadersIETF, api.HeadersIETF12, api.HeadersXRateLimit, api.HeadersBoth, api.HeadersNone)
	return c.Set.Headers
}

// IPv6Prefix sets how many bits of an IPv6 address name a client.
func (c *Compiler) IPv6Prefix(bits int) int {
	if bits < 0 || bits > 128 {
		c.add(place{"ipv6Prefix"}, "%d is out of range; use 1 to 128", bits)
	}
	c.Set.IPv6Prefix = cmp.Or(bits, 64)
	return c.Set.IPv6Prefix
}

// Proxies sets how a client's address is found.
func (c *Compiler) Proxies(trusted []string, header string, own func(*http.Request) netip.Addr) {
	c.ClientIP = own
	c.unreadHeader = header != "" && len(trusted) == 0
	header = c.headerName(place{"clientIPHeader"}, cmp.Or(header, "X-Forwarded-For"))
	clientsMayWrite := header == "X-Forwarded-For" || header == "Forwarded"

	var ranges []netip.Prefix
	for i, text := range trusted {
		if strings.EqualFold(text, "unix") {
			c.Resolver.TrustUnix = true
			continue
		}
		at := place{"trustedProxies"}.index(i)
		proxies, err := clientip.ParseRange(text)
		if err != nil {
			c.add(at, "%v, or unix", err)
		} else if proxies.Bits() == 0 && clientsMayWrite {
			c.add(at, "trusting every address lets clients choose their own in %s; list only your proxies", header)
		}
		ranges = append(ranges, proxies)
	}
	c.Resolver.Header = header
	c.Resolver.Proxies = clientip.NewRanges(ranges)
}

// Exempt sets the clients that are not limited.
func (c *Compiler) Exempt(exempt api.Exempt) {
	var ranges []netip.Prefix
	for i, text := range exempt.IPs {
		addresses, err := clientip.ParseRange(text)
		if err != nil {
			c.add(place{"exempt", "ips"}.index(i), "%v", err)
		}
		ranges = append(ranges, addresses)
	}
	c.ExemptIPs = clientip.NewRanges(ranges)

	c.ExemptIdentities = map[string]bool{}
	for i, id := range exempt.Identities {
		if id == "" {
			c.add(place{"exempt", "identities"}.index(i), "an empty identity would exempt every anonymous request; remove it")
		}
		c.ExemptIdentities[id] = true
	}
}

// Policies compiles the named policies. allShadows makes them shadows, and the inline ones too.
func (c *Compiler) Policies(policies map[string]api.Policy, allShadows bool) {
	c.allShadows = allShadows
	c.Named = map[string]*Policy{}
	nameByLabel := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		p := c.namedPolicy(name, policies[name])
		if other, taken := nameByLabel[p.Label]; taken {
			c.add(p.at.field("name"), "policy %q has the header name %q too; give one of them another name", other, p.Label)
		}
		c.Named[name] = p
		nameByLabel[p.Label] = name
	}
}

// Routes compiles the default and the rules.
func (c *Compiler) Routes(defaults api.List, routes map[string]api.List) {
	c.hasDefault = len(defaults) > 0
	c.defaults = c.list(defaults, site{at: place{"default"}, id: "default"})
	c.Unmatched = c.policiesOf(NewEndpoint(Unmatched), nil)
	for _, text := range slices.Sorted(maps.Keys(routes)) {
		c.addRule(text, routes[text])
	}
	c.NeedsRoute = len(c.Rules) > 0 || slices.ContainsFunc(c.defaults, func(b Binding) bool { return b.Policy.needsRoute() })
	for p := range c.Set.Policies() {
		c.HasParamKeys = c.HasParamKeys || p.KeyedBy(key.Param)
	}
}

// Finish returns the Set, and api.Mistakes if it cannot work.
func (c *Compiler) Finish() (*Set, error) {
	if len(c.mistakes) == 0 && len(c.Named) == 0 && !c.LimitsRoutes() {
		c.add(nil, "the configuration limits nothing; add a line such as default: 100/minute")
	}
	return c.Set, c.orNil()
}

func (c *Compiler) addRule(text string, list api.List) {
	at := place{"routes", text}
	pattern, err := route.ParseRule(text)
	r := &RouteRule{Text: text, Pattern: pattern}
	if err != nil {
		c.add(at, "%v", err)
	} else if same, added := c.table.Add(pattern, r); !added {
		c.add(at, "this is the same rule as %q; merge the two", same.Text)
	} else {
		c.lowerCase.Add(pattern.Lower(), r)
		c.hasCapitals = c.hasCapitals || pattern.Lower().Path() != pattern.Path()
	}
	if len(list) == 0 {
		c.add(at, "the rule is empty; list its limits, or write off")
	}
	r.list = c.list(list, site{at: at, id: "route " + pattern.Shape(), rule: r, perEndpoint: true})
	r.Additive = len(r.list) > 0 && !slices.ContainsFunc(r.list, func(b Binding) bool { return !b.Policy.Spec.Shadow })
	r.Policies = c.policiesOf(EndpointOf(pattern), []*RouteRule{r})
	c.Rules = append(c.Rules, r)
	if pattern.Verb != "" {
		c.verbRules = append(c.verbRules, r)
	}
}

func (c *Compiler) failureMode(at place, mode api.FailureMode) api.FailureMode {
	return oneOf(&c.mistakes, at, mode, api.FailAllow, api.FailLocal, api.FailDeny)
}

func (c *Compiler) headerName(at place, name string) string {
	forbidden := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }
	if strings.ContainsFunc(name, forbidden) {
		c.add(at, "%.80q is not a header's name; write one name, as in X-Api-Key", name)
	}
	return http.CanonicalHeaderKey(name)
}
