package rules

import (
	"context"
	"net/http"
	"net/netip"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file is the compiler's input. Package core documents each field, on the
// public type of the same name.

// Spec is a configuration as it was written.
type Spec struct {
	Policies map[string]PolicySpec
	Default  []PolicySpec
	Routes   map[string][]PolicySpec

	Store          store.Store
	OnStoreFailure FailureMode

	TrustedProxies []string
	ClientIPHeader string
	ClientIP       func(*http.Request) netip.Addr
	IPv6Prefix     int

	Headers                     HeaderMode
	ExemptIPs, ExemptIdentities []string
	Shadow                      bool

	Algorithms []*algorithm.Algorithm
	Limiters   map[string]func(Request) (Verdict, error)

	// Source is the core.Config, whose type this package cannot name.
	Source any
}

// PolicySpec is a policy or an entry of a list, as it was written.
type PolicySpec struct {
	Use, Rate, Name string
	Key             []string
	Cost            int64
	Plans           map[string]Plan
	Stage           string

	Algorithm  string
	Align      bool
	Burst      int64
	MaxLockout time.Duration

	Timezone                 string
	Anchored, Soft, Prefetch bool
	NotifyAt                 []int

	Concurrent  int64
	Lease, Wait time.Duration
	Ban         []time.Duration

	CountStatus            []string
	Settle, Shadow, Hidden bool
	OnStoreFailure         FailureMode

	KeyFunc  func(Request) (string, error)
	CostFunc func(Request) (int64, error)
	RateFunc func(Request) (Plan, error)
	SkipFunc func(Request) (bool, error)
}

// Plan is a customer's plan under one policy.
type Plan struct {
	Rate       string
	Burst      int64
	Concurrent int64
	Soft       bool
}

// Identity is who authentication says that a client is.
type Identity struct {
	ID     string
	Plan   string
	Attrs  map[string]string
	Anchor time.Time
}

// Request is what the application's functions get to see.
type Request struct {
	Context  context.Context
	HTTP     *http.Request
	IP       netip.Addr
	Identity Identity
	Endpoint string
}

// Verdict is an own limiter's answer.
type Verdict struct {
	Rejected         bool
	Limit, Remaining int64
	RetryAfter       time.Duration
	XRateLimit       bool
	Response         http.Handler
	Done             func()
}

// FailureMode is what happens to a request while the store is down.
type FailureMode string

// The values of onStoreFailure.
const (
	FailAllow FailureMode = "allow"
	FailLocal FailureMode = "local"
	FailDeny  FailureMode = "deny"
)

// HeaderMode selects the quota headers.
type HeaderMode string

// The values of headers.
const (
	HeadersIETF       HeaderMode = "ietf"
	HeadersIETF12     HeaderMode = "ietf-12"
	HeadersXRateLimit HeaderMode = "x-ratelimit"
	HeadersBoth       HeaderMode = "both"
	HeadersNone       HeaderMode = "none"
)

// The values of stage.
const (
	BeforeAuth = "before-auth"
	AfterAuth  = "after-auth"
)
