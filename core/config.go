package core

import (
	"log/slog"
	"net/http"
	"net/netip"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/algorithm"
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

	// TrustedProxies are the addresses, ranges or "unix" whose ClientIPHeader is
	// believed. Default: none.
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

	// Clock tells the time. Default: the system's, and on Redis the server's.
	Clock clockwork.Clock
	// Logger gets warnings and changes of state. Default: slog.Default().
	Logger *slog.Logger
	// Observer is told of decisions and of the store's health. Default: none.
	Observer Observer
}

// Exempt lists the clients that are not limited.
type Exempt struct {
	// IPs are addresses and ranges that skip every policy.
	IPs []string
	// Identities skip the policies that come after authentication.
	Identities []string
}

// FailureMode is what happens to a request while the store is down.
type FailureMode string

// The values of onStoreFailure.
const (
	FailAllow FailureMode = "allow" // it passes uncounted
	FailLocal FailureMode = "local" // it is counted in this process's memory, from the store's last answer on
	FailDeny  FailureMode = "deny"  // it gets a 503
)

// HeaderMode selects the quota headers. Retry-After is sent in every mode.
type HeaderMode string

// The values of headers.
const (
	HeadersIETF       HeaderMode = "ietf"        // RateLimit and RateLimit-Policy
	HeadersIETF12     HeaderMode = "ietf-12"     // the same, with a and w in place of r and t
	HeadersXRateLimit HeaderMode = "x-ratelimit" // X-RateLimit-Limit, -Remaining and -Reset
	HeadersBoth       HeaderMode = "both"
	HeadersNone       HeaderMode = "none"
)
