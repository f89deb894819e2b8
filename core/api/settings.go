package api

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
	HeadersBoth       HeaderMode = "both"        // those of ietf and of x-ratelimit
	HeadersNone       HeaderMode = "none"        // only Retry-After
)
