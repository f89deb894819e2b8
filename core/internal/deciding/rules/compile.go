package rules

import (
	"cmp"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/route"
)

// compiler turns parts of a Spec into parts of a Set, and collects what is wrong
// with them.
type compiler struct {
	*Set
	Mistakes
}

// Compile checks a configuration, whose Store is set. Its error is Mistakes.
func Compile(spec Spec) (*Set, error) {
	c := compiler{Set: &Set{Spec: spec}}
	c.settings()
	c.addresses()
	c.algorithmTable()
	c.namedPolicies()
	c.defaults = c.list(spec.Default, site{at: place{"default"}, id: "default"})
	c.Unmatched = c.limitsOf(NewEndpoint(Unmatched), nil)
	for _, text := range slices.Sorted(maps.Keys(spec.Routes)) {
		c.addRule(text, spec.Routes[text])
	}
	if len(c.Mistakes) == 0 && len(c.Named) == 0 && !c.LimitsRoutes() {
		c.add(nil, "the configuration limits nothing; add a line such as default: 100/minute")
	}
	c.NeedsRoute = len(c.Rules) > 0 || slices.ContainsFunc(c.defaults, func(b Binding) bool { return b.Policy.needsRoute() })
	return c.Set, c.orNil()
}

// settings checks the top-level values and fills in their defaults.
func (c *compiler) settings() {
	spec := &c.Spec
	spec.OnStoreFailure = c.failureMode(place{"onStoreFailure"}, cmp.Or(spec.OnStoreFailure, FailLocal))
	spec.Headers = oneOf(&c.Mistakes, place{"headers"}, cmp.Or(spec.Headers, HeadersIETF), HeadersIETF, HeadersIETF12, HeadersXRateLimit, HeadersBoth, HeadersNone)
	c.ExemptIdentities = map[string]bool{}
	for i, id := range spec.ExemptIdentities {
		if id == "" {
			c.add(place{"exempt", "identities"}.index(i), "an empty identity would exempt every anonymous request; remove it")
		}
		c.ExemptIdentities[id] = true
	}
}

func (c *compiler) addresses() {
	spec := &c.Spec
	if spec.IPv6Prefix = cmp.Or(spec.IPv6Prefix, 64); spec.IPv6Prefix < 1 || spec.IPv6Prefix > 128 {
		c.add(place{"ipv6Prefix"}, "%d is out of range; use 1 to 128", spec.IPv6Prefix)
	}
	header := c.headerName(place{"clientIPHeader"}, cmp.Or(spec.ClientIPHeader, "X-Forwarded-For"))
	var trusted, exempted []netip.Prefix
	for i, text := range spec.TrustedProxies {
		if strings.EqualFold(text, "unix") {
			c.Resolver.TrustUnix = true
			continue
		}
		at := place{"trustedProxies"}.index(i)
		proxies, err := clientip.ParseRange(text)
		if err != nil {
			c.add(at, "%v, or unix", err)
		} else if proxies.Bits() == 0 && (header == "X-Forwarded-For" || header == "Forwarded") {
			c.add(at, "trusting every address lets clients choose their own in %s; list only your proxies", header)
		}
		trusted = append(trusted, proxies)
	}
	for i, text := range spec.ExemptIPs {
		exempt, err := clientip.ParseRange(text)
		if err != nil {
			c.add(place{"exempt", "ips"}.index(i), "%v", err)
		}
		exempted = append(exempted, exempt)
	}
	c.Resolver.Header, c.Resolver.Proxies, c.ExemptIPs = header, clientip.NewRanges(trusted), clientip.NewRanges(exempted)
}

func (c *compiler) algorithmTable() {
	c.algorithms = map[string]*algorithm.Algorithm{}
	for _, a := range append(algorithm.Builtin(), c.Spec.Algorithms...) {
		switch {
		case a == nil || a.Name == "" || a.Step == nil:
			c.add(place{"algorithms"}, "a custom algorithm is incomplete; give it a Name and a Step")
		case c.algorithms[strings.ToLower(a.Name)] != nil:
			c.add(place{"algorithms"}, "two algorithms are named %q; rename one", a.Name)
		default:
			c.algorithms[strings.ToLower(a.Name)] = a
		}
	}
}

func (c *compiler) addRule(text string, list []PolicySpec) {
	at := place{"routes", text}
	pattern, err := route.ParseRule(text)
	r := &Rule{Text: text, Pattern: pattern}
	if err != nil {
		c.add(at, "%v", err)
	} else if twin, added := c.table.Add(pattern, r); !added {
		c.add(at, "this is the same rule as %q; merge the two", twin.Text)
	} else {
		c.folded.Add(pattern.Lower(), r)
		c.hasCapitals = c.hasCapitals || pattern.Lower().Path() != pattern.Path()
	}
	if len(list) == 0 {
		c.add(at, "the rule is empty; list its limits, or write off")
	}
	r.list = c.list(list, site{at: at, id: "route " + pattern.Shape(), rule: r, perEndpoint: true})
	r.Additive = len(r.list) > 0 && !slices.ContainsFunc(r.list, func(b Binding) bool { return !b.Policy.Spec.Shadow })
	r.Limits = c.limitsOf(EndpointOf(pattern), []*Rule{r})
	c.Rules = append(c.Rules, r)
}

func (c *compiler) failureMode(at place, mode FailureMode) FailureMode {
	return oneOf(&c.Mistakes, at, mode, FailAllow, FailLocal, FailDeny)
}

func (c *compiler) headerName(at place, name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }) {
		c.add(at, "%.80q is not a header's name; write one name, as in X-Api-Key", name)
	}
	return http.CanonicalHeaderKey(name)
}
