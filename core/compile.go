package core

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/clientip"
	"github.com/ratelimit/ratelimit/core/internal/memo"
	"github.com/ratelimit/ratelimit/core/internal/route"
	"github.com/ratelimit/ratelimit/core/internal/spell"
	"github.com/ratelimit/ratelimit/core/memstore"
)

// ruleset is one version of the configuration, checked and ready to run. Only
// its caches change.
type ruleset struct {
	config     Config
	algorithms map[string]*algorithm.Algorithm
	named      map[string]*policy
	plain      []*policy // those of named that may take the shortcut
	defaults   []binding
	rules      []*rule
	table      route.Table[*rule]
	unmatched  *plan

	resolver         clientip.Resolver
	exemptIPs        clientip.Ranges
	exemptIdentities map[string]bool

	// needsRoute is false when every request gets the unmatched plan.
	needsRoute bool
	unlimited  bool

	routed     memo.Map[string, *routePlans]
	limitLists memo.Map[*Stage, []binding]
	takeLists  memo.Map[string, []binding]
}

// rule is one entry of Config.Routes.
type rule struct {
	text    string
	pattern route.Pattern
	list    []binding
	// additive says that the rule has only shadows, and so replaces nothing.
	additive bool
	// plan serves requests that reach the rule by their path.
	plan *plan
}

// compiler turns parts of a Config into parts of a ruleset, and collects what is
// wrong with them.
type compiler struct {
	*ruleset
	Mistakes
}

// Check reports what New would refuse, as Mistakes, and returns warnings about
// what is allowed but probably not meant. It opens no store.
func (cfg Config) Check() (warnings []Mistake, err error) {
	rules, err := compile(cfg)
	if err != nil {
		return nil, err
	}
	return rules.warnings(), nil
}

func compile(cfg Config) (*ruleset, error) {
	c := compiler{ruleset: &ruleset{config: cfg}}
	c.settings()
	c.addresses()
	c.algorithmTable()
	c.namedPolicies()
	c.defaults = c.list(cfg.Default, site{at: place{"default"}, id: "default"})
	c.unmatched = c.newPlan(newEndpoint(unmatched), nil)
	for _, text := range slices.Sorted(maps.Keys(cfg.Routes)) {
		c.addRule(text, cfg.Routes[text])
	}
	if len(c.Mistakes) == 0 && len(c.named) == 0 && !c.limitsRoutes() {
		c.add(nil, "the configuration limits nothing; add a line such as default: 100/minute")
	}
	c.needsRoute = len(c.rules) > 0 || cfg.Observer.Decision != nil ||
		slices.ContainsFunc(c.defaults, func(b binding) bool { return b.policy.needsRoute() })
	return c.ruleset, c.orNil()
}

// settings checks the top-level values and fills in their defaults.
func (c *compiler) settings() {
	cfg := &c.config
	if cfg.Store == nil {
		cfg.Store = memstore.Store{}
	}
	cfg.OnStoreFailure = c.failureMode(place{"onStoreFailure"}, cmp.Or(cfg.OnStoreFailure, FailAllow))
	cfg.Headers = oneOf(c, place{"headers"}, cmp.Or(cfg.Headers, HeadersIETF), HeadersIETF, HeadersXRateLimit, HeadersBoth, HeadersNone)
	c.exemptIdentities = map[string]bool{}
	for i, id := range cfg.Exempt.Identities {
		if id == "" {
			c.add(place{"exempt", "identities"}.index(i), "an empty identity would exempt every anonymous request; remove it")
		}
		c.exemptIdentities[id] = true
	}
}

func (c *compiler) addresses() {
	cfg := &c.config
	if cfg.IPv6Prefix = cmp.Or(cfg.IPv6Prefix, 64); cfg.IPv6Prefix < 1 || cfg.IPv6Prefix > 128 {
		c.add(place{"ipv6Prefix"}, "%d is out of range; use 1 to 128", cfg.IPv6Prefix)
	}
	c.resolver.Header = c.headerName(place{"clientIPHeader"}, cmp.Or(cfg.ClientIPHeader, "X-Forwarded-For"))
	for i, text := range cfg.TrustedProxies {
		if strings.EqualFold(text, "unix") {
			c.resolver.TrustUnix = true
			continue
		}
		at := place{"trustedProxies"}.index(i)
		proxies, err := clientip.ParseRange(text)
		if err != nil {
			c.add(at, "%v, or unix", err)
		} else if proxies.Bits() == 0 && (c.resolver.Header == "X-Forwarded-For" || c.resolver.Header == "Forwarded") {
			c.add(at, "trusting every address lets clients choose their own in %s; list only your proxies", c.resolver.Header)
		}
		c.resolver.Proxies = append(c.resolver.Proxies, proxies)
	}
	for i, text := range cfg.Exempt.IPs {
		exempt, err := clientip.ParseRange(text)
		if err != nil {
			c.add(place{"exempt", "ips"}.index(i), "%v", err)
		}
		c.exemptIPs = append(c.exemptIPs, exempt)
	}
}

func (c *compiler) algorithmTable() {
	c.algorithms = map[string]*algorithm.Algorithm{}
	for _, a := range append(algorithm.Builtin(), c.config.Algorithms...) {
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

func (c *compiler) addRule(text string, list List) {
	at := place{"routes", text}
	pattern, err := route.ParseRule(text)
	r := &rule{text: text, pattern: pattern}
	if err != nil {
		c.add(at, "%v", err)
	} else if twin, added := c.table.Add(pattern, r); !added {
		c.add(at, "this is the same rule as %q; merge the two", twin.text)
	}
	if len(list) == 0 {
		c.add(at, "the rule is empty; list its limits, or write off")
	}
	r.list = c.list(list, site{at: at, id: "route " + pattern.Shape(), rule: r, perEndpoint: true})
	r.additive = len(r.list) > 0 && !slices.ContainsFunc(r.list, func(b binding) bool { return !b.policy.spec.Shadow })
	r.plan = c.newPlan(endpointOf(pattern), []*rule{r})
	c.rules = append(c.rules, r)
}

// limitsRoutes reports whether the middlewares have anything to charge.
func (rs *ruleset) limitsRoutes() bool {
	return len(rs.defaults) > 0 || slices.ContainsFunc(rs.rules, func(r *rule) bool { return len(r.list) > 0 })
}

func (c *compiler) failureMode(at place, mode FailureMode) FailureMode {
	return oneOf(c, at, mode, FailAllow, FailLocal, FailDeny)
}

// oneOf returns the choice that value spells, in any letter case.
func oneOf[T ~string](c *compiler, at place, value T, choices ...T) T {
	names := make([]string, len(choices))
	for i, choice := range choices {
		if names[i] = string(choice); strings.EqualFold(string(value), names[i]) {
			return choice
		}
	}
	c.add(at, "unknown value %.80q; %s", value, spell.Fix(string(value), names))
	return choices[0]
}

func (c *compiler) headerName(at place, name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }) {
		c.add(at, "%.80q is not a header's name; write one name, as in X-Api-Key", name)
	}
	return http.CanonicalHeaderKey(name)
}

// fingerprint is part of the stored format: counters are named by it.
func fingerprint(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}
