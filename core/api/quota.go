package api

import "time"

// Outcome is how a request, or one policy's check of it, ended.
type Outcome uint8

// The outcomes.
const (
	Allowed        Outcome = iota
	FailedOpen             // the store was down, and the request passed uncounted
	Rejected               // a limit was reached: 429
	Unavailable            // the store was down or overloaded: 503
	ShadowRejected         // a shadow policy would have rejected; never a Decision's outcome
)

// String returns a name fit for a log or a metric, such as "failed_open".
func (o Outcome) String() string {
	return [...]string{"allowed", "failed_open", "rejected", "unavailable", "shadow_rejected"}[o]
}

// Quota is one policy's part in a Decision.
type Quota struct {
	// Policy is the name in the configuration, and Name the one in headers.
	Policy, Name string
	// Outcome is this policy's own, whatever the others said.
	Outcome Outcome
	// Limit units are allowed per Interval, which an own limiter leaves at zero.
	Limit    int64
	Interval time.Duration
	// Concurrent says that Limit is of requests under way, with no Interval.
	Concurrent bool
	// Remaining is the whole units left, and Reset the time until that grows.
	Remaining int64
	Reset     time.Duration
	// Used is all the units used, also above the limit.
	Used int64
	// Soft says that the limit rejects nothing.
	Soft bool
	// Banned says that the key is banned under the policy.
	Banned bool
	// Wait is the time until a rejected request would fit; zero if it never can.
	Wait time.Duration
	// Hidden says that the policy is hidden or a shadow: not for clients' eyes.
	Hidden bool
	// Local says that the numbers are this process's own, as the store was down or full.
	// They lack what other servers have counted, which for a new client is everything.
	Local bool
}
