package core

import (
	"log/slog"
	"net/http"
	"net/netip"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// Config is everything that an engine is told. It mirrors the policy file.
type Config struct {
	// Policies are the named limits. Each has one counter per key, wherever it
	// is used.
	Policies map[string]Policy
	// Default applies to requests that no rule matches.
	Default List
	// Routes maps rules such as "GET /users/{id}" or "/admin/*" to the limits
	// that replace the default there.
	Routes map[string]List

	// Store keeps the counters. Default: memstore.Store{}.
	Store store.Store
	// OnStoreFailure is what an outage of the store means. Default: FailLocal.
	OnStoreFailure FailureMode

	// TrustedProxies are the addresses and ranges whose ClientIPHeader is believed.
	// "unix" stands for every peer without an address. Default: none.
	TrustedProxies []string
	// ClientIPHeader is the one header read from them. Default: X-Forwarded-For.
	ClientIPHeader string
	// ClientIP, if set, finds the client's address in place of the two above.
	ClientIP func(*http.Request) netip.Addr
	// IPv6Prefix is how many bits of an IPv6 address name a client. Default: 64.
	IPv6Prefix int

	// Headers selects the quota headers. Default: HeadersIETF.
	Headers HeaderMode
	// Exempt lists the clients that are not limited.
	Exempt Exempt
	// Shadow turns every policy into a shadow.
	Shadow bool

	// Algorithms are custom algorithms, which policies select by name.
	Algorithms []*algorithm.Algorithm
	// Limiters are the application's own, which lists select by name.
	Limiters map[string]Limiter

	// Clock tells the time. Default: the system's, and on Redis and PostgreSQL the server's.
	Clock clockwork.Clock
	// Logger gets warnings and changes of state. Default: slog.Default().
	Logger *slog.Logger
	// Observer is told of decisions and of the store's health. Default: none.
	Observer Observer
}

// Use returns a List of names and rates, as in Use("default", "login", "5/second").
func Use(entries ...string) List {
	list := make(List, len(entries))
	for i, entry := range entries {
		list[i].Use = entry
	}
	return list
}

// Check reports what New would refuse, as Mistakes, and returns warnings about
// what is allowed but probably not meant. It opens no store.
func (cfg Config) Check() (warnings []Mistake, err error) {
	set, err := cfg.compile()
	if err != nil {
		return nil, err
	}
	return set.Warnings(), nil
}

// compile checks the configuration, fills in its defaults, and returns the rules to run.
func (cfg *Config) compile() (*rules.Set, error) {
	if cfg.Store == nil {
		cfg.Store = memstore.Store{}
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.Default()
	}
	c := rules.NewCompiler(cfg.Store, cfg.Algorithms, cfg.Limiters)
	cfg.OnStoreFailure = c.OnStoreFailure(cfg.OnStoreFailure)
	cfg.Headers = c.Headers(cfg.Headers)
	cfg.IPv6Prefix = c.IPv6Prefix(cfg.IPv6Prefix)
	c.Proxies(cfg.TrustedProxies, cfg.ClientIPHeader, cfg.ClientIP)
	c.Exempt(cfg.Exempt)
	c.Policies(cfg.Policies, cfg.Shadow)
	c.Routes(cfg.Default, cfg.Routes)
	return c.Finish()
}
