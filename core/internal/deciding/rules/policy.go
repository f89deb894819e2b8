package rules

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/support/memo"
	"github.com/ratelimit/ratelimit/core/store"
)

// Policy is a PolicySpec, checked and ready to run.
type Policy struct {
	Key  []key.Part
	Base *Tier
	// Plain says that the policy may take the shortcut: a built-in algorithm
	// without a log, no function, and nothing left for later.
	Plain bool
	// PerEndpoint says that each endpoint has counters of its own.
	AfterAuth, PerEndpoint, Shadow, HasFuncs bool
	// Named says that it stands under policies, and so is one wherever it is used.
	Named bool
	// Hidden keeps the policy from clients' eyes, as being a shadow does.
	Hidden bool
	// Open says that a charge may change until its request ends.
	Open bool
	// Concurrent says that it limits the requests under way. Waits says that a
	// request may wait for it in a middleware.
	Concurrent, Waits bool
	// SafetyNet marks the stand-in that counts, in this process and by address,
	// the requests that never reach an after-auth policy.
	SafetyNet bool

	// Name is for logs and metrics, and Label for responses.
	Name, Label string
	OnFailure   FailureMode
	Algorithm   *algorithm.Algorithm
	// Limiter is an own limiter. It is set in place of Key, Base and Algorithm.
	Limiter func(Request) (Verdict, error)
	Spec    PolicySpec
	// Stored is the policy as a store knows it.
	Stored store.Policy
	// Bans is the same for its bans, which a flood of its counters must not push out.
	Bans store.Policy

	at   place
	zone *time.Location
	// id is the policy's or its site's part in the identity of its counters.
	id      string
	plans   map[string]*Tier // nil for a plan that is off
	dynamic memo.Map[Plan, *Tier]
	granted memo.Map[grant, *Tier]
	// counters are those of its own tier and its plans.
	counters  []uint64
	safetyNet *Policy
}

// Tier is a policy at one of its rates.
type Tier struct {
	Policy *Policy
	// Rule is the limit as clients are told it. Counted is the same, but for a
	// soft tier, where it has no end; see RuleFor.
	Rule     algorithm.Rule
	Counted  *algorithm.Rule
	Calendar *Calendar
	Soft     bool
	Counter  uint64
	// Rate is the rate as it was written.
	Rate string
	Text TierText
}

// Binding is one use of a policy.
type Binding struct {
	Policy *Policy
	Cost   int64
	// Endpoint is set once the binding is among a route's limits.
	Endpoint *Endpoint
	// Rule is the rule in force, if there is one.
	Rule *Rule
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

// Is reports whether charging both would charge one thing twice.
func (p *Policy) Is(q *Policy) bool {
	return p == q || p.Limiter != nil && q.Limiter != nil && p.Spec.Use == q.Spec.Use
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
		return listed == string(code) || listed[0] == code[0] && listed[1] > '9' // a class, such as 4xx
	})
}

func (p *Policy) needsRoute() bool {
	return p.AfterAuth || p.HasFuncs || p.Limiter != nil || p.KeyedBy(key.Endpoint, key.Param)
}

func (p *Policy) sharesCounter(q *Policy) bool {
	return p.id == q.id && slices.ContainsFunc(p.Tiers(), func(t *Tier) bool {
		return slices.ContainsFunc(q.Tiers(), func(u *Tier) bool { return t.Counter == u.Counter })
	})
}
