package core

import "github.com/ratelimit/ratelimit/core/api"

// Policy is one limit: a rate, whom it counts, and how. Only Rate is needed:
//
//	core.Policy{Rate: "100/minute"}                            // for each address
//	core.Policy{Rate: "1000/day", Key: []string{"identity"}}   // for each user
//	core.Policy{Rate: "10/second", Algorithm: "token-bucket"}  // evenly
//	core.Policy{Rate: "5/hour", CountStatus: []string{"401"}}  // only failures
//	core.Policy{Concurrent: 3}                                 // requests under way
//
// [api.Policy] has all the fields: go doc core/api.Policy
type Policy = api.Policy

// These types describe limits. Package api has their fields.
type (
	// Plan is a rate for some identities; see [api.Plan].
	Plan = api.Plan
	// List is the limits of the default or of a rule; see [api.List].
	List = api.List
	// When is the stage in which a policy is charged.
	When = api.When
	// Exempt lists the clients that are not limited; see [api.Exempt].
	Exempt = api.Exempt
	// FailureMode is what happens to a request while the store is down.
	FailureMode = api.FailureMode
	// HeaderMode selects the quota headers. Retry-After is sent in every mode.
	HeaderMode = api.HeaderMode
	// Mistake is one fault in a configuration; see [api.Mistake].
	Mistake = api.Mistake
	// Mistakes is the error of a configuration that cannot work. It lists them all.
	Mistakes = api.Mistakes
	// Override is an operator's change to how one client is limited; see [api.Override].
	Override = api.Override
)

// These types pass between the engine and the application's own functions.
type (
	// Identity is who the application's authentication says that a client is; see [api.Identity].
	Identity = api.Identity
	// Request is what a policy's functions and an own limiter get to see; see [api.Request].
	Request = api.Request
	// Limiter is an application's own limiter; see [api.Limiter].
	Limiter = api.Limiter
	// LimiterFunc is a function as a Limiter.
	LimiterFunc = api.LimiterFunc
	// Verdict is an own limiter's answer; see [api.Verdict].
	Verdict = api.Verdict
	// Outcome is how a request, or one policy's check of it, ended.
	Outcome = api.Outcome
	// Quota is one policy's part in a Decision; see [api.Quota].
	Quota = api.Quota
	// Observer is told what the engine does; see [api.Observer].
	Observer = api.Observer
	// Event is one policy's answer to one request; see [api.Event].
	Event = api.Event
)

// The values of stage.
const (
	BeforeAuth When = api.BeforeAuth
	AfterAuth  When = api.AfterAuth
)

// The values of onStoreFailure.
const (
	FailAllow FailureMode = api.FailAllow // the request passes uncounted
	FailLocal FailureMode = api.FailLocal // it is counted in this process's memory, from the store's last answer on
	FailDeny  FailureMode = api.FailDeny  // it gets a 503
)

// The values of headers.
const (
	HeadersIETF       HeaderMode = api.HeadersIETF       // RateLimit and RateLimit-Policy
	HeadersIETF12     HeaderMode = api.HeadersIETF12     // the same, with a and w in place of r and t
	HeadersXRateLimit HeaderMode = api.HeadersXRateLimit // X-RateLimit-Limit, -Remaining and -Reset
	HeadersBoth       HeaderMode = api.HeadersBoth       // those of ietf and of x-ratelimit
	HeadersNone       HeaderMode = api.HeadersNone       // only Retry-After
)

// The outcomes.
const (
	Allowed        Outcome = api.Allowed
	FailedOpen     Outcome = api.FailedOpen     // the store was down, and the request passed uncounted
	Rejected       Outcome = api.Rejected       // a limit was reached: 429
	Unavailable    Outcome = api.Unavailable    // the store was down or overloaded: 503
	ShadowRejected Outcome = api.ShadowRejected // a shadow policy would have rejected; never a Decision's outcome
)
