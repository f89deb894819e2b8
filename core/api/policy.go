package api

import "time"

// Policy is one limit. In Config.Policies it has a name; in a List it is an
// inline limit, or with Use a reference.
type Policy struct {
	// Use, in a List, is a policy's or limiter's name, "default", "off", or
	// rates. Beside a policy's name only Cost may be set; beside a limiter's,
	// Name, Stage, Hidden and Shadow.
	Use string

	// Rate is the limit, as in "100/minute" or "5/15m".
	Rate string
	// Name is shown in headers. Default: the policy's name, or else its rate.
	Name string
	// Key says whose requests count together: one or more of "ip", "identity",
	// "attr:name", "network", "endpoint", "global", "host", "header:Name",
	// "query:name" and "param:name". The last four are the client's to choose. Default: ip.
	Key []string
	// Cost is the units that a request spends. Default: 1.
	Cost int64
	// Plans replace the rate for identities on these plans.
	Plans map[string]Plan
	// Stage says when the policy is charged. Default: after authentication if it
	// has an identity or attr key, Plans, Anchored or RateFunc, and else before.
	Stage When

	// Algorithm names the way to count. Default: fixed-window.
	Algorithm string
	// Align puts a fixed window on the clock, or on the calendar's weeks, months or years.
	Align bool
	// Burst is a token bucket's size. Default: the rate's limit.
	Burst int64
	// MaxLockout bounds an elastic window. Default: ten intervals.
	MaxLockout time.Duration

	// Prefetch lets a server charge a busy key's fixed window in advance, and spend
	// from memory. It never admits more than the limit, but may reject up to 1% early per server.
	Prefetch bool

	// Timezone is the IANA name of the calendar for Align and Anchored. Default: UTC.
	Timezone string
	// Anchored repeats a fixed window from Identity.Anchor. Without one, it is aligned.
	Anchored bool
	// Soft never rejects, on any plan, and counts on past the limit.
	Soft bool
	// NotifyAt lists the percentages of the limit at which Observer.Threshold is called.
	NotifyAt []int

	// Concurrent, in place of Rate, limits the requests under way, from 1 to 10,000.
	Concurrent int64
	// Lease is how long a killed server keeps its slots in a shared store, from
	// 1 second to 1 hour. Default: 15 seconds.
	Lease time.Duration
	// Wait holds a request that can fit within this time, at most 1 minute, in place
	// of rejecting it. Default: none; under CountStatus, 2 seconds for open charges.
	// A shadow holds no request.
	Wait time.Duration

	// Ban shuts a key out at its first rejection, for the first of these times; at a
	// further one within a day of that ban's end, for the next. The last repeats.
	Ban []time.Duration

	// CountStatus keeps a charge only if the response's status is listed, as a
	// code such as "401" or a class such as "4xx". Default: every status.
	CountStatus []string
	// Settle makes Cost an estimate, which the handler corrects with Settle.
	Settle bool
	// Shadow counts and reports, but never rejects or shows in a header.
	Shadow bool
	// Hidden keeps the policy out of the quota headers and the body.
	Hidden bool
	// OnStoreFailure overrides Config.OnStoreFailure.
	OnStoreFailure FailureMode

	// KeyFunc replaces Key. An empty result counts by address. To see the
	// identity it needs Stage: AfterAuth, as do CostFunc and SkipFunc.
	KeyFunc func(Request) (string, error)
	// CostFunc replaces Cost.
	CostFunc func(Request) (int64, error)
	// RateFunc gives this request's rate. The zero Plan leaves it to Plans and Rate.
	RateFunc func(Request) (Plan, error)
	// SkipFunc lets a request pass this policy uncounted.
	SkipFunc func(Request) bool
}

// Plan is a rate for some identities.
type Plan struct {
	// Rate is a rate, or "off". Default: the policy's.
	Rate string
	// Burst is a token bucket's size. Default: the rate's limit.
	Burst int64
	// Concurrent is for a policy that has it. Default: the policy's.
	Concurrent int64
	// Soft never rejects this plan, and counts on past the limit.
	Soft bool
}

// When is the stage in which a policy is charged.
type When string

// The values of stage.
const (
	BeforeAuth When = "before-auth"
	AfterAuth  When = "after-auth"
)

// List is the limits of the default or of a rule, in the order of their headers.
type List []Policy
