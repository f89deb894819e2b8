package rules

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
	"github.com/ratelimit/ratelimit/core/store"
)

const maxKeyParts = 8

var statusPattern = regexp.MustCompile(`^[1-5](\d\d|[xX][xX])$`)

func (c *compiler) namedPolicies() {
	c.Named = map[string]*Policy{}
	labels := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(c.Spec.Policies)) {
		at, spec := place{"policies", name}, c.Spec.Policies[name]
		c.checkName(at, name)
		if _, err := rate.Parse(name); err == nil || isWord(name, "default") || isWord(name, "off") || c.Spec.Limiters[name] != nil {
			c.add(at, "in a list, %q already means something else; rename the policy", name)
		}
		if spec.Use != "" {
			c.add(at.field("use"), "use belongs in the list of a rule or the default; give the policy a rate")
		}
		p := c.policy(at, spec, "policy "+name, name)
		if other, taken := labels[p.Label]; taken {
			c.add(at.field("name"), "policy %q has the header name %q too; give one of them another name", other, p.Label)
		}
		c.Named[name], labels[p.Label] = p, name
	}
}

// policy compiles spec. An inline limit has no name.
func (c *compiler) policy(at place, spec PolicySpec, id, name string) *Policy {
	p := &Policy{
		Spec:       spec,
		at:         at,
		id:         id,
		Named:      name != "",
		Label:      cmp.Or(spec.Name, name, rate.Tidy(spec.Rate), concurrentText(spec.Concurrent)),
		OnFailure:  c.failureMode(at.field("onStoreFailure"), cmp.Or(spec.OnStoreFailure, c.Spec.OnStoreFailure)),
		Shadow:     spec.Shadow || c.Spec.Shadow,
		HasFuncs:   spec.KeyFunc != nil || spec.CostFunc != nil || spec.RateFunc != nil || spec.SkipFunc != nil,
		Open:       spec.Settle || len(spec.CountStatus) > 0,
		Concurrent: spec.Concurrent != 0,
	}
	p.Name, p.Hidden = cmp.Or(name, p.Label), p.Shadow || spec.Hidden
	if spec.Name != "" {
		c.checkName(at.field("name"), spec.Name)
	}
	c.keyParts(p)
	p.Stored = store.Policy{ID: key.Fingerprint(fmt.Sprintf("%q %q", id, p.Key)), Name: p.Name, Breadth: breadthOf(p)}
	if strings.HasPrefix(id, "Take ") { // code can make up any number of rates
		p.Stored = store.Policy{Name: "the rates given to Take"}
	}
	c.stage(p)
	if p.Concurrent {
		concurrency(&c.Mistakes, p, c.Spec.Store)
	} else {
		c.chooseAlgorithm(p)
		c.refunds(p)
	}
	waiting(&c.Mistakes, p)
	billing(&c.Mistakes, p)
	prefetching(&c.Mistakes, p)
	bans(&c.Mistakes, p, c.Spec.Store)
	compileTiers(&c.Mistakes, p)
	c.checkCost(at.field("cost"), p, spec.Cost)
	p.Plain = isPlain(p)
	if p.AfterAuth && !p.Shadow && !p.Concurrent && p.Base != nil && !p.Base.Soft {
		p.safetyNet = safetyNetOf(p)
	}
	return p
}

func breadthOf(p *Policy) store.Breadth {
	switch {
	case p.KeyedBy(key.IP, key.Identity, key.Header, key.Query, key.Param, key.Func):
		return store.OneClient
	case p.KeyedBy(key.Attr, key.Network, key.Host):
		return store.Group
	default:
		return store.Everyone
	}
}

func prefetching(ms *Mistakes, p *Policy) {
	switch at := p.at.field("prefetch"); {
	case !p.Spec.Prefetch:
	case !p.canBe(algorithm.FixedWindow):
		ms.add(at, "only a fixed window can be charged in advance; use fixed-window, or remove prefetch")
	case p.Open || p.Spec.Soft || len(p.Spec.Ban)+len(p.Spec.NotifyAt) > 0:
		ms.add(at, "countStatus, settle, soft, notifyAt and ban need the store's exact count at each request; remove them, or prefetch")
	}
}

func isPlain(p *Policy) bool {
	return (p.Concurrent || slices.Contains(algorithm.Builtin(), p.Algorithm)) && !p.Algorithm.KeepsLog &&
		!p.HasFuncs && !p.Shadow && !p.Open && !p.Waits && len(p.Spec.NotifyAt)+len(p.Spec.Ban) == 0
}

// safetyNetOf returns p at its own rate, per address and endpoint. Its functions
// may need the identity, so only SkipFunc is asked, and only for a charge.
func safetyNetOf(p *Policy) *Policy {
	net := &Policy{
		Key: []key.Part{{Kind: key.IP}}, PerEndpoint: true, SafetyNet: true,
		Hidden: p.Hidden, Name: p.Name, Label: p.Label, Algorithm: p.Algorithm, Stored: p.Stored,
		Spec: PolicySpec{CountStatus: p.Spec.CountStatus, SkipFunc: p.Spec.SkipFunc},
	}
	tier := *p.Base
	tier.Policy, net.Base = net, &tier
	return net
}

func (c *compiler) checkName(at place, name string) {
	if name == "" || len(name) > maxName || printable(name) != name {
		c.add(at, "%.80q cannot be sent in a header; use 1 to %d printable ASCII characters", name, maxName)
	}
}

func (c *compiler) keyParts(p *Policy) {
	at, texts := p.at.field("key"), p.Spec.Key
	switch {
	case p.Spec.KeyFunc != nil:
		p.Key = []key.Part{{Kind: key.Func}}
		return
	case texts == nil:
		texts = []string{"ip"}
	case len(texts) == 0 || len(texts) > maxKeyParts:
		c.add(at, "a key has 1 to %d parts; write ip for each address, or global for one counter for everyone", maxKeyParts)
		return
	}
	for i, text := range texts {
		part, err := key.ParsePart(text)
		if err != nil {
			c.add(at.index(i), "%v", err)
		} else if part.Kind == key.Header {
			part.Name = c.headerName(at.index(i), part.Name)
		}
		p.Key = append(p.Key, part)
	}
}

func (c *compiler) stage(p *Policy) {
	needsIdentity := len(p.Spec.Plans) > 0 || p.Spec.Anchored || p.KeyedBy(key.Identity, key.Attr)
	p.AfterAuth = needsIdentity || p.Spec.RateFunc != nil
	if p.Spec.Stage == "" {
		return
	}
	at := p.at.field("stage")
	if p.AfterAuth = oneOf(&c.Mistakes, at, p.Spec.Stage, AfterAuth, BeforeAuth) == AfterAuth; needsIdentity && !p.AfterAuth {
		c.add(at, "plans, anchors and identity or attr keys are not known before authentication; remove stage")
	}
}

func (c *compiler) chooseAlgorithm(p *Policy) {
	at, name := p.at.field("algorithm"), cmp.Or(p.Spec.Algorithm, algorithm.FixedWindow.Name)
	a := c.algorithms[strings.ToLower(name)]
	if a == nil {
		c.add(at, "unknown algorithm %.80q; %s", name, spell.Fix(name, slices.Collect(maps.Keys(c.algorithms))))
		// A stand-in with every option, so that this mistake causes no others.
		p.Algorithm = &algorithm.Algorithm{Adjust: algorithm.FixedWindow.Adjust, HasBurst: true, HasAlign: true, HasLockout: true}
		return
	}
	p.Algorithm = a
	if err := c.Spec.Store.Check(a); err != nil {
		c.add(at, "%v", err)
	}
	if p.Spec.Align && !a.HasAlign {
		c.add(p.at.field("align"), "%s has no align; remove it, or use fixed-window", a.Name)
	}
	if p.Spec.MaxLockout != 0 && !a.HasLockout {
		c.add(p.at.field("maxLockout"), "%s has no maxLockout; remove it, or set algorithm: elastic-window", a.Name)
	}
}

func (c *compiler) refunds(p *Policy) {
	at := p.at.field("countStatus")
	if p.Spec.CountStatus != nil && len(p.Spec.CountStatus) == 0 {
		c.add(at, "an empty list would count nothing; list statuses, or remove countStatus")
	}
	for i, status := range p.Spec.CountStatus {
		if !statusPattern.MatchString(status) {
			c.add(at.index(i), "%.80q is not a status; use a code from 100 to 599, or a class such as 4xx", status)
		}
	}
	if p.Open && p.Algorithm.Adjust == nil {
		c.add(p.at, "countStatus and settle need an Adjust step, which %s lacks; add one, or use another algorithm", p.Algorithm.Name)
	}
}

// checkCost refuses a fixed cost that fits no plan. One that fits only some is
// how a plan is kept from an expensive route.
func (c *compiler) checkCost(at place, p *Policy, cost int64) {
	if cost < 0 || cost > rate.MaxLimit {
		c.add(at, "%d is out of range; use 1 to 10^12", cost)
		return
	}
	if cost <= 1 || p.Base == nil || p.Spec.RateFunc != nil || slices.Contains(slices.Collect(maps.Values(p.plans)), nil) {
		return
	}
	largest := slices.MaxFunc(p.Tiers(), func(a, b *Tier) int { return cmp.Compare(a.Counted.Capacity, b.Counted.Capacity) })
	if cost > largest.Counted.Capacity {
		c.add(at, "a cost of %d can never fit in %d; lower the cost or raise the limit", cost, largest.Rule.Capacity)
	}
}
