package core

import (
	"cmp"
	"fmt"
	"maps"
	"math/bits"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/memo"
	"github.com/ratelimit/ratelimit/core/internal/rate"
	"github.com/ratelimit/ratelimit/core/internal/spell"
)

// policy is a Policy, checked and ready to run.
type policy struct {
	spec Policy
	at   place
	// id is the policy's or its site's part in the identity of its counters.
	id string
	// name is for logs and metrics, label for responses; quoted is label as a
	// header spells it.
	name, label, quoted string

	algorithm *algorithm.Algorithm
	base      *tier
	plans     map[string]*tier // nil for a plan that is off
	dynamic   memo.Map[Plan, *tier]
	key       []keyPart
	limiter   Limiter // set in place of all the above

	onFailure FailureMode
	// perEndpoint says that each endpoint has counters of its own.
	afterAuth, perEndpoint, shadow, hasFuncs bool
	// plain says that the policy may take the shortcut.
	plain bool
}

// tier is a policy at one of its rates.
type tier struct {
	policy  *policy
	rule    algorithm.Rule
	counter uint64
	// item and limit are the tier's text in RateLimit-Policy and X-RateLimit-Limit.
	item, limit string
}

const maxName = 64

var statusPattern = regexp.MustCompile(`^[1-5](\d\d|[xX][xX])$`)

func (c *compiler) namedPolicies() {
	c.named = map[string]*policy{}
	labels := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(c.config.Policies)) {
		at, spec := place{"policies", name}, c.config.Policies[name]
		c.checkName(at, name)
		if _, err := rate.Parse(name); err == nil || isWord(name, "default") || isWord(name, "off") || c.config.Limiters[name] != nil {
			c.add(at, "in a list, %q already means something else; rename the policy", name)
		}
		if spec.Use != "" {
			c.add(at.field("use"), "use belongs in the list of a rule or the default; give the policy a rate")
		}
		p := c.policy(at, spec, "policy "+name, name)
		if other, taken := labels[p.label]; taken {
			c.add(at.field("name"), "policy %q has the header name %q too; give one of them another name", other, p.label)
		}
		if c.named[name], labels[p.label] = p, name; p.plain {
			c.plain = append(c.plain, p)
		}
	}
}

// policy compiles spec. An inline limit has no name.
func (c *compiler) policy(at place, spec Policy, id, name string) *policy {
	p := &policy{
		spec:      spec,
		at:        at,
		id:        id,
		label:     cmp.Or(spec.Name, name, rate.Tidy(spec.Rate)),
		onFailure: c.failureMode(at.field("onStoreFailure"), cmp.Or(spec.OnStoreFailure, c.config.OnStoreFailure)),
		shadow:    spec.Shadow || c.config.Shadow,
		hasFuncs:  spec.KeyFunc != nil || spec.CostFunc != nil || spec.RateFunc != nil || spec.SkipFunc != nil,
	}
	p.name, p.quoted = cmp.Or(name, p.label), quote(p.label)
	if spec.Name != "" {
		c.checkName(at.field("name"), spec.Name)
	}
	c.keyParts(p)
	c.stage(p)
	c.chooseAlgorithm(p)
	c.refunds(p)
	p.plain = p.isPlain()
	if isWord(spec.Rate, "off") {
		c.add(at.field("rate"), "a policy cannot be off; remove it from the lists, or set shadow: true")
	}
	p.base = c.tier(at, p, Plan{Rate: spec.Rate, Burst: spec.Burst})
	p.plans = map[string]*tier{}
	for _, plan := range slices.Sorted(maps.Keys(spec.Plans)) {
		p.plans[plan] = c.tier(at.field("plans").field(plan), p, spec.Plans[plan])
	}
	c.checkCost(at.field("cost"), p, spec.Cost)
	return p
}

func (c *compiler) checkName(at place, name string) {
	if name == "" || len(name) > maxName || printable(name) != name {
		c.add(at, "%.80q cannot be sent in a header; use 1 to %d printable ASCII characters", name, maxName)
	}
}

func (c *compiler) stage(p *policy) {
	needsIdentity := len(p.spec.Plans) > 0 || p.keyedBy(keyIdentity, keyAttr)
	p.afterAuth = needsIdentity || p.spec.RateFunc != nil
	if p.spec.Stage == "" {
		return
	}
	at := p.at.field("stage")
	if p.afterAuth = oneOf(c, at, p.spec.Stage, AfterAuth, BeforeAuth) == AfterAuth; needsIdentity && !p.afterAuth {
		c.add(at, "plans and identity or attr keys are not known before authentication; remove stage")
	}
}

func (c *compiler) chooseAlgorithm(p *policy) {
	at, name := p.at.field("algorithm"), cmp.Or(p.spec.Algorithm, algorithm.FixedWindow.Name)
	a := c.algorithms[strings.ToLower(name)]
	if a == nil {
		c.add(at, "unknown algorithm %.80q; %s", name, spell.Fix(name, slices.Collect(maps.Keys(c.algorithms))))
		// A stand-in with every option, so that this mistake causes no others.
		p.algorithm = &algorithm.Algorithm{Adjust: algorithm.FixedWindow.Adjust, HasBurst: true, HasAlign: true, HasLockout: true}
		return
	}
	p.algorithm = a
	if err := c.config.Store.Check(a); err != nil {
		c.add(at, "%v", err)
	}
	if p.spec.Align && !a.HasAlign {
		c.add(p.at.field("align"), "%s has no align; remove it, or use fixed-window", a.Name)
	}
	if p.spec.MaxLockout != 0 && !a.HasLockout {
		c.add(p.at.field("maxLockout"), "%s has no maxLockout; remove it, or set algorithm: elastic-window", a.Name)
	}
}

func (c *compiler) refunds(p *policy) {
	at := p.at.field("countStatus")
	if p.spec.CountStatus != nil && len(p.spec.CountStatus) == 0 {
		c.add(at, "an empty list would count nothing; list statuses, or remove countStatus")
	}
	for i, status := range p.spec.CountStatus {
		if !statusPattern.MatchString(status) {
			c.add(at.index(i), "%.80q is not a status; use a code from 100 to 599, or a class such as 4xx", status)
		}
	}
	if p.adjustable() && p.algorithm.Adjust == nil {
		c.add(p.at, "countStatus and settle need an Adjust step, which %s lacks; add one, or use another algorithm", p.algorithm.Name)
	}
}

// tier compiles one rate of a policy. It returns nil for off and for a bad rate.
func (c *compiler) tier(at place, p *policy, plan Plan) *tier {
	text, a := cmp.Or(plan.Rate, p.spec.Rate), p.algorithm
	if isWord(text, "off") {
		return nil
	}
	r, ok := c.oneRate(at.field("rate"), text)
	if plan.Burst != 0 && !a.HasBurst {
		c.add(at.field("burst"), "%s has no burst; remove it, or set algorithm: token-bucket", a.Name)
		plan.Burst = 0
	}
	if !ok {
		return nil
	}
	if a.MaxLimit > 0 && r.Limit > a.MaxLimit {
		c.add(at.field("rate"), "%s allows a limit of at most %d; lower it, or use sliding-window", a.Name, a.MaxLimit)
	}
	t := &tier{policy: p, rule: algorithm.Rule{
		Algorithm:  a,
		Limit:      r.Limit,
		Interval:   r.Interval.Microseconds(),
		Capacity:   c.capacity(at.field("burst"), r, plan.Burst),
		MaxLockout: c.lockout(p, r).Microseconds(),
		Align:      c.alignment(p, r),
	}}
	t.counter = fingerprint(fmt.Sprintf("%q %q %d %d %q", p.id, a.Name, t.rule.Interval, t.rule.Align, p.keyText()))
	t.describe()
	return t
}

func (c *compiler) oneRate(at place, text string) (r rate.Rate, ok bool) {
	items, err := rate.Split(text)
	switch {
	case strings.TrimSpace(text) == "":
		c.add(at, "the rate is missing; add one, as in rate: 100/minute")
	case err != nil:
		c.add(at, "%v", err)
	case len(items) > 1:
		c.add(at, "a named policy or a plan has one rate; define a policy for each, and list them all")
	default:
		if r, err = rate.Parse(items[0]); err == nil {
			return r, true
		}
		c.add(at, "%v", err)
	}
	return r, false
}

func (c *compiler) capacity(at place, r rate.Rate, burst int64) int64 {
	switch {
	case burst < 0 || burst > rate.MaxLimit:
		c.add(at, "%d is out of range; use 1 to 10^12", burst)
		return r.Limit
	case refillsTooSlowly(burst, r):
		c.add(at, "refilling %d tokens would take more than 366 days; lower the burst or raise the rate", burst)
	}
	return cmp.Or(burst, r.Limit)
}

func refillsTooSlowly(burst int64, r rate.Rate) bool {
	hi, lo := bits.Mul64(uint64(burst), uint64(r.Interval))
	maxHi, maxLo := bits.Mul64(uint64(r.Limit), uint64(rate.MaxInterval))
	return hi > maxHi || hi == maxHi && lo > maxLo
}

func (c *compiler) lockout(p *policy, r rate.Rate) time.Duration {
	lockout := cmp.Or(p.spec.MaxLockout, 10*r.Interval)
	if p.algorithm.HasLockout && (lockout < r.Interval || lockout > 10*rate.MaxInterval) {
		c.add(p.at.field("maxLockout"), "%v is out of range; use from one interval (%v) to 3660 days", lockout, r.Interval)
	}
	return lockout
}

func (c *compiler) alignment(p *policy, r rate.Rate) algorithm.Alignment {
	switch {
	case !p.spec.Align || !p.algorithm.HasAlign:
		return algorithm.AlignNone
	case r.Monthly:
		return algorithm.AlignMonth
	case rate.Day%r.Interval != 0:
		c.add(p.at.field("align"), "%v does not fit the clock; use an interval that divides a day, or month, or remove align", r.Interval)
	}
	return algorithm.AlignClock
}

// checkCost refuses a fixed cost that fits no plan. One that fits only some is
// how a plan is kept from an expensive route.
func (c *compiler) checkCost(at place, p *policy, cost int64) {
	if cost < 0 || cost > rate.MaxLimit {
		c.add(at, "%d is out of range; use 1 to 10^12", cost)
		return
	}
	if p.base == nil || p.spec.RateFunc != nil || slices.Contains(slices.Collect(maps.Values(p.plans)), nil) {
		return
	}
	largest := slices.MaxFunc(p.tiers(), func(a, b *tier) int { return cmp.Compare(a.rule.Capacity, b.rule.Capacity) })
	if cost > largest.rule.Capacity {
		c.add(at, "a cost of %d can never fit in %d; lower the cost or raise the limit", cost, largest.rule.Capacity)
	}
}

// tierFor returns nil for a plan that is off.
func (p *policy) tierFor(plan string) *tier {
	if plan != "" {
		if t, ok := p.plans[plan]; ok {
			return t
		}
	}
	return p.base
}

// byEndpoint reports whether each endpoint has counters of its own.
func (p *policy) byEndpoint() bool { return p.perEndpoint || p.keyedBy(keyEndpoint) }

// tiers returns the policy's own tier and those of its plans.
func (p *policy) tiers() []*tier {
	tiers := []*tier{p.base}
	for _, plan := range slices.Sorted(maps.Keys(p.plans)) {
		tiers = append(tiers, p.plans[plan])
	}
	return slices.DeleteFunc(tiers, func(t *tier) bool { return t == nil })
}

// adjustable reports whether the policy's charges may change after the request.
func (p *policy) adjustable() bool { return p.spec.Settle || len(p.spec.CountStatus) > 0 }

func (p *policy) needsRoute() bool {
	return p.afterAuth || p.hasFuncs || p.limiter != nil || p.keyedBy(keyEndpoint, keyParam)
}

func isWord(text, word string) bool { return strings.EqualFold(strings.TrimSpace(text), word) }
