package rules

import (
	"cmp"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
)

// compileTiers compiles a policy's own rate and those of its plans.
func compileTiers(ms *mistakes, p *Policy) {
	if isWord(p.Spec.Rate, "off") {
		ms.add(p.at.field("rate"), "a policy cannot be off; remove it from the lists, or set shadow: true")
	}
	p.Base = compileTier(ms, p.at, p, api.Plan{Rate: p.Spec.Rate, Burst: p.Spec.Burst})
	p.plans = make(map[string]*Tier, len(p.Spec.Plans))
	for _, plan := range slices.Sorted(maps.Keys(p.Spec.Plans)) {
		p.plans[plan] = compileTier(ms, p.at.field("plans").field(plan), p, p.Spec.Plans[plan])
	}
	for _, t := range p.Tiers() {
		p.counters = append(p.counters, t.Counter)
	}
}

// compileTier returns nil for off and for a bad rate.
func compileTier(ms *mistakes, at place, p *Policy, plan api.Plan) *Tier {
	if p.Kind == Slots {
		return concurrentTier(ms, at, p, plan)
	}
	if plan.Concurrent != 0 {
		ms.add(at.field("concurrent"), "the policy has a rate, so its plans do too; give concurrent a policy of its own")
	}
	text, a := cmp.Or(plan.Rate, p.Spec.Rate), p.Algorithm
	if isWord(text, "off") {
		return nil
	}
	r, ok := oneRate(ms, at.field("rate"), text)
	if plan.Burst != 0 && !a.HasBurst {
		ms.add(at.field("burst"), "%s has no burst; remove it, or set algorithm: token-bucket", a.Name)
		plan.Burst = 0
	}
	if !ok {
		return nil
	}
	if a.MaxLimit > 0 && r.Limit > a.MaxLimit {
		ms.add(at.field("rate"), "%s allows a limit of at most %d; lower it, or use sliding-window", a.Name, a.MaxLimit)
	}
	t := &Tier{Policy: p, Rate: text, Rule: algorithm.Rule{
		Algorithm:  a,
		Limit:      r.Limit,
		Interval:   r.Interval.Microseconds(),
		Capacity:   capacity(ms, at.field("burst"), r, plan.Burst),
		MaxLockout: lockout(ms, p, r).Microseconds(),
		Excess:     excessOf(p),
	}}
	align(ms, t, r)
	soften(ms, at, t, plan)
	// This text is part of the stored format.
	t.Counter = key.Fingerprint(fmt.Sprintf("%q %q %d %d %q", p.id, a.Name, t.Rule.Interval, t.Rule.Align, p.Key))
	t.Text = Describe(t)
	return t
}

// soften lets a tier count past its limit, if its policy or its plan says so.
func soften(ms *mistakes, at place, t *Tier, plan api.Plan) {
	t.Rule.Soft = plan.Soft || t.Policy.Spec.Soft
	if t.Rule.Soft && !t.Policy.canBe(algorithm.FixedWindow, algorithm.SlidingWindow) {
		ms.add(at.field("soft"), "%s cannot count past its limit; use fixed-window or sliding-window, or remove soft", t.Policy.Algorithm.Name)
	}
}

func excessOf(p *Policy) algorithm.Excess {
	switch {
	case p.Algorithm != algorithm.TokenBucket:
	case !p.Spec.Settle:
		return algorithm.ExcessIsPlan
	case len(p.Spec.Plans) > 0 || p.Spec.RateFunc != nil:
		return algorithm.ExcessIsMarked
	}
	return algorithm.ExcessIsDebt
}

func oneRate(ms *mistakes, at place, text string) (r rate.Rate, ok bool) {
	items, err := rate.Split(text)
	switch {
	case strings.TrimSpace(text) == "":
		ms.add(at, "the rate is missing; add one, as in rate: 100/minute")
	case err != nil:
		ms.add(at, "%v", err)
	case len(items) > 1:
		ms.add(at, "a named policy or a plan has one rate; define a policy for each, and list them all")
	default:
		r, err = rate.Parse(items[0])
		if err == nil {
			return r, true
		}
		ms.add(at, "%v", err)
	}
	return r, false
}

func capacity(ms *mistakes, at place, r rate.Rate, burst int64) int64 {
	switch {
	case burst < 0 || burst > rate.MaxLimit:
		ms.add(at, "%d is out of range; use 1 to 10^12", burst)
		return r.Limit
	case refillsTooSlowly(burst, r):
		ms.add(at, "refilling %d tokens would take more than 366 days; lower the burst or raise the rate", burst)
	}
	return cmp.Or(burst, r.Limit)
}

// refillsTooSlowly compares burst × interval with limit × 366 days, in 128 bits.
func refillsTooSlowly(burst int64, r rate.Rate) bool {
	hi, lo := bits.Mul64(uint64(burst), uint64(r.Interval))
	maxHi, maxLo := bits.Mul64(uint64(r.Limit), uint64(rate.MaxInterval))
	return hi > maxHi || hi == maxHi && lo > maxLo
}

func lockout(ms *mistakes, p *Policy, r rate.Rate) time.Duration {
	longest := cmp.Or(p.Spec.MaxLockout, 10*r.Interval)
	if p.Algorithm.HasLockout && (longest < r.Interval || longest > 10*rate.MaxInterval) {
		ms.add(p.at.field("maxLockout"), "%v is out of range; use from one interval (%v) to 3660 days", longest, r.Interval)
	}
	return longest
}
