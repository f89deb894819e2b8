package rules

import (
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/support/memo"
	"github.com/ratelimit/ratelimit/core/store"
)

// Kind is what a policy does.
type Kind uint8

// The kinds.
const (
	Rate       Kind = iota // counts requests, or their costs, over time
	Slots                  // counts the requests under way
	OwnLimiter             // asks the application's Limiter
	SafetyNet              // stands in for an after-auth policy that requests never reach
	Pause                  // holds outgoing calls back while their receiver has asked for that
	Block                  // stands for an operator's block
)

// Origin is where a policy is written.
type Origin uint8

// The origins.
const (
	InAList       Origin = iota // in the default, or in the arguments of Limit or Take
	InARule                     // in a route's rule
	UnderPolicies               // it has a name, and so is one policy wherever it is used
)

// Policy is an api.Policy, checked and ready to run.
type Policy struct {
	Kind   Kind
	Origin Origin
	Key    []key.Part
	// Base is the policy at its own rate.
	Base *Tier

	// Plain says that the policy may take the shortcut: slots or a built-in algorithm
	// without a log, no function, no waiting, and no second counter.
	Plain bool
	// AfterAuth says that it is charged after authentication.
	AfterAuth bool
	// PerEndpoint says that each endpoint has counters of its own.
	PerEndpoint bool
	// Shadow is the policy's own option, or the switch for all.
	Shadow bool

	// Name is for logs and metrics, and Label for responses.
	Name, Label string
	OnFailure   api.FailureMode
	Algorithm   *algorithm.Algorithm
	// Limiter is that of an OwnLimiter. It is set in place of Key, Base and Algorithm.
	Limiter api.Limiter
	// Spec is the policy as it was written.
	Spec api.Policy
	// Stored is the policy as a store knows it.
	Stored store.Policy
	// Bans is the same for its bans, which a flood of its counters must not push out.
	Bans store.Policy
	// SettleChecked is set once an estimate has been settled, or the log has said that one was not.
	// It changes no answer.
	SettleChecked atomic.Bool

	at   place
	zone *time.Location
	// id is the policy's or its site's part in the identity of its counters.
	id string
	// plans has nil for a plan that is off.
	plans    map[string]*Tier
	unlisted memo.Map[api.Plan, *Tier]
	granted  memo.Map[grant, *Tier]
	// counters are those of its own tier and its plans.
	counters  []uint64
	safetyNet *Policy
}

// Tier is a policy at one of its rates: its own, a plan's or an override's.
type Tier struct {
	Policy *Policy
	// Rule has the numbers. A store gets it through RuleFor.
	Rule     algorithm.Rule
	Calendar *Calendar
	// Counter names the tier's counters in a store. Tiers of one interval share it.
	Counter uint64
	// Rate is the rate as it was written.
	Rate string
	Text TierText
}

// Fits reports whether a cost can ever be admitted.
func (t *Tier) Fits(cost int64) bool { return t.Rule.Soft || cost <= t.Rule.Capacity }

// Binding is one use of a policy: in a list, with its cost there.
type Binding struct {
	Policy *Policy
	Cost   int64
	// Endpoint is set once the binding is among a route's limits.
	Endpoint *Endpoint
	// Rule is the rule in force, if there is one.
	Rule *RouteRule
	// OwnCost says that the list set the cost, which then wins over CostFunc.
	OwnCost bool
	// inherited says that the rule only named the default.
	inherited bool
}

// Bind returns a policy's use at its own cost.
func Bind(p *Policy) Binding { return Binding{Policy: p, Cost: max(p.Spec.Cost, 1)} }

// InOwnRule reports whether a route's rule names the policy, and not just the default.
func (b *Binding) InOwnRule() bool { return b.Rule != nil && !b.inherited }

// TierFor returns the rate of a plan, or nil if it is off.
func (p *Policy) TierFor(plan string) *Tier {
	if plan != "" {
		if t, ok := p.plans[plan]; ok {
			return t
		}
	}
	return p.Base
}

// Tiers returns the policy's own tier and those of its plans.
func (p *Policy) Tiers() []*Tier {
	tiers := []*Tier{p.Base}
	for _, plan := range slices.Sorted(maps.Keys(p.plans)) {
		tiers = append(tiers, p.plans[plan])
	}
	return slices.DeleteFunc(tiers, func(t *Tier) bool { return t == nil })
}

// OnlyAttrs returns the names in a key that has nothing but attributes, in order. For any other it returns nil.
func (p *Policy) OnlyAttrs() (names []string) {
	for _, part := range p.Key {
		if part.Kind != key.Attr {
			return nil
		}
		names = append(names, part.Name)
	}
	slices.Sort(names)
	return names
}

// Is reports whether charging both would charge one thing twice. A request that has
// waited through a reload meets a named policy in two versions.
func (p *Policy) Is(q *Policy) bool {
	if p == q {
		return true
	}
	if p.Origin == UnderPolicies && q.Origin == UnderPolicies {
		return p.Name == q.Name && p.Stored.ID == q.Stored.ID
	}
	return p.Kind == OwnLimiter && q.Kind == OwnLimiter && p.Spec.Use == q.Spec.Use
}

// KeyedBy reports whether the key has a part of one of these kinds.
func (p *Policy) KeyedBy(kinds ...key.Kind) bool {
	return slices.ContainsFunc(p.Key, func(part key.Part) bool { return slices.Contains(kinds, part.Kind) })
}

// ByEndpoint reports whether the endpoint tells counters apart, in any way.
func (p *Policy) ByEndpoint() bool { return p.PerEndpoint || p.KeyedBy(key.Endpoint) }

// Counts reports whether a response with this status keeps its charge.
func (p *Policy) Counts(status int) bool {
	if len(p.Spec.CountStatus) == 0 {
		return true
	}
	var space [20]byte
	code := strconv.AppendInt(space[:0], int64(status), 10)
	return slices.ContainsFunc(p.Spec.CountStatus, func(listed string) bool {
		isClass := listed[1] == 'x' || listed[1] == 'X'
		return listed == string(code) || isClass && listed[0] == code[0]
	})
}

// IsInTheStore reports whether the policy's counters are in the engine's store.
func (p *Policy) IsInTheStore() bool { return p.Kind == Rate || p.Kind == Slots || p.Kind == Pause }

// Hidden reports whether the policy is kept from clients' eyes.
func (p *Policy) Hidden() bool { return p.Shadow || p.Spec.Hidden }

// Open reports whether a charge may change until its request ends.
func (p *Policy) Open() bool { return p.Spec.Settle || len(p.Spec.CountStatus) > 0 }

// Waits reports whether a request may wait for the policy in a middleware.
func (p *Policy) Waits() bool { return !p.Shadow && p.MaxWait(true) > 0 }

// HasBan reports whether a rejection may ban the key.
func (p *Policy) HasBan() bool { return len(p.Spec.Ban) > 0 }

// loginWait is how long a request waits under countStatus for open charges to come back.
const loginWait = 2 * time.Second

// MaxWait returns how long a request waits for the policy in a middleware. pending
// says that it would fit if open charges came back.
func (p *Policy) MaxWait(pending bool) time.Duration {
	if p.Spec.Wait == 0 && pending && len(p.Spec.CountStatus) > 0 {
		return loginWait
	}
	return p.Spec.Wait
}

func (p *Policy) hasFuncs() bool {
	spec := &p.Spec
	return spec.KeyFunc != nil || spec.CostFunc != nil || spec.RateFunc != nil || spec.SkipFunc != nil
}

// canBe reports whether the policy has one of these algorithms, or may have once
// a mistake in its name is mended.
func (p *Policy) canBe(algorithms ...*algorithm.Algorithm) bool {
	return p.Algorithm == unknownAlgorithm || slices.Contains(algorithms, p.Algorithm)
}

func (p *Policy) needsRoute() bool {
	return p.AfterAuth || p.hasFuncs() || p.Kind == OwnLimiter || p.KeyedBy(key.Endpoint, key.Param)
}

func (p *Policy) sharesCounter(q *Policy) bool {
	return p.id == q.id && slices.ContainsFunc(p.Tiers(), func(t *Tier) bool {
		return slices.ContainsFunc(q.Tiers(), func(u *Tier) bool { return t.Counter == u.Counter })
	})
}
