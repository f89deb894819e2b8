package rules

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
	"github.com/ratelimit/ratelimit/core/store"
)

const maxKeyParts = 8

var statusPattern = regexp.MustCompile(`^[1-5](\d\d|[xX][xX])$`)

// unknownAlgorithm stands in for a misspelt one. It has every option, so that this
// mistake causes no others.
var unknownAlgorithm = &algorithm.Algorithm{Adjust: algorithm.FixedWindow.Adjust, HasBurst: true, HasAlign: true, HasLockout: true}

func (c *Compiler) namedPolicy(name string, spec api.Policy) *Policy {
	at := place{"policies", name}
	c.checkName(at, name)
	_, notARate := rate.Parse(name)
	reserved := isWord(name, "default") || isWord(name, "off")
	if notARate == nil || reserved || c.limiters[name] != nil {
		c.add(at, "in a list, %q already means something else; rename the policy", name)
	}
	if spec.Use != "" {
		c.add(at.field("use"), "use belongs in the list of a rule or the default; give the policy a rate")
	}
	return c.policy(at, spec, "policy "+name, name)
}

// policy compiles spec. An inline limit has no name.
func (c *Compiler) policy(at place, spec api.Policy, id, name string) *Policy {
	p := &Policy{
		Spec:      spec,
		at:        at,
		id:        id,
		Label:     cmp.Or(spec.Name, name, rate.Tidy(spec.Rate), concurrentText(spec.Concurrent)),
		OnFailure: c.failureMode(at.field("onStoreFailure"), cmp.Or(spec.OnStoreFailure, c.onStoreFailure)),
		Shadow:    spec.Shadow || c.allShadows,
	}
	p.Name = cmp.Or(name, p.Label)
	if name != "" {
		p.Origin = UnderPolicies
	}
	if spec.Concurrent != 0 {
		p.Kind = Slots
	}
	if spec.Name != "" {
		c.checkName(at.field("name"), spec.Name)
	}
	c.keyParts(p)
	p.Stored = store.Policy{ID: key.Fingerprint(fmt.Sprintf("%q %q", id, p.Key)), Name: p.Name, Breadth: key.TraitsOf(p.Key).Breadth}
	if strings.HasPrefix(id, "Take ") { // code can make up any number of rates
		p.Stored = store.Policy{Name: "the rates given to Take"}
	}
	c.stage(p)
	if p.Kind == Slots {
		checkConcurrent(&c.mistakes, p, c.store)
	} else {
		c.chooseAlgorithm(p)
		c.checkOpen(p)
	}
	checkWait(&c.mistakes, p)
	checkLease(&c.mistakes, p)
	checkCalendar(&c.mistakes, p)
	checkNotices(&c.mistakes, p, c.store)
	checkPrefetch(&c.mistakes, p)
	checkBan(&c.mistakes, p, c.store)
	compileTiers(&c.mistakes, p)
	c.checkCost(at.field("cost"), p, spec.Cost)
	p.Plain = isPlain(p)
	p.safetyNet = safetyNetOf(p)
	return p
}

func isPlain(p *Policy) bool {
	builtin := p.Kind == Slots || slices.Contains(algorithm.Builtin(), p.Algorithm)
	if !builtin || p.Algorithm.KeepsLog || p.hasFuncs() {
		return false
	}
	if p.Shadow || p.Open() || p.Waits() {
		return false
	}
	return !p.HasBan() && len(p.Spec.NotifyAt) == 0
}

// safetyNetOf returns p at its own rate, per address and endpoint, or nil if p needs
// no safety net. Its functions may need the identity, so only SkipFunc is kept.
func safetyNetOf(p *Policy) *Policy {
	canReject := !p.Shadow && p.Base != nil && !p.Base.Rule.Soft
	if !p.AfterAuth || p.Kind == Slots || !canReject {
		return nil
	}
	net := &Policy{
		Kind:        SafetyNet,
		Key:         []key.Part{{Kind: key.IP}},
		PerEndpoint: true,
		Name:        p.Name,
		Label:       p.Label,
		Algorithm:   p.Algorithm,
		Stored:      p.Stored,
		Spec:        api.Policy{CountStatus: p.Spec.CountStatus, SkipFunc: p.Spec.SkipFunc, Hidden: p.Hidden()},
	}
	tier := *p.Base
	tier.Policy = net
	net.Base = &tier
	return net
}

func (c *Compiler) checkName(at place, name string) {
	if name == "" || len(name) > maxName || printable(name) != name {
		c.add(at, "%.80q cannot be sent in a header; use 1 to %d printable ASCII characters", name, maxName)
	}
}

func (c *Compiler) keyParts(p *Policy) {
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

func (c *Compiler) stage(p *Policy) {
	needsIdentity := len(p.Spec.Plans) > 0 || p.Spec.Anchored || key.TraitsOf(p.Key).NeedsIdentity
	p.AfterAuth = needsIdentity || p.Spec.RateFunc != nil
	if p.Spec.Stage == "" {
		return
	}
	at := p.at.field("stage")
	p.AfterAuth = oneOf(&c.mistakes, at, p.Spec.Stage, api.AfterAuth, api.BeforeAuth) == api.AfterAuth
	if needsIdentity && !p.AfterAuth {
		c.add(at, "plans, anchors and identity or attr keys are not known before authentication; remove stage")
	}
}

func (c *Compiler) chooseAlgorithm(p *Policy) {
	at, name := p.at.field("algorithm"), cmp.Or(p.Spec.Algorithm, algorithm.FixedWindow.Name)
	a := c.algorithms[strings.ToLower(name)]
	if a == nil {
		c.add(at, "unknown algorithm %.80q; %s", name, spell.Fix(name, slices.Collect(maps.Keys(c.algorithms))))
		p.Algorithm = unknownAlgorithm
		return
	}
	p.Algorithm = a
	if err := c.store.Check(a); err != nil {
		c.add(at, "%v", err)
	}
	if p.Spec.Align && !a.HasAlign {
		c.add(p.at.field("align"), "%s has no align; remove it, or use fixed-window", a.Name)
	}
	if p.Spec.MaxLockout != 0 && !a.HasLockout {
		c.add(p.at.field("maxLockout"), "%s has no maxLockout; remove it, or set algorithm: elastic-window", a.Name)
	}
}

// checkOpen checks the options that leave a charge open: countStatus and settle.
func (c *Compiler) checkOpen(p *Policy) {
	at := p.at.field("countStatus")
	if p.Spec.CountStatus != nil && len(p.Spec.CountStatus) == 0 {
		c.add(at, "an empty list would count nothing; list statuses, or remove countStatus")
	}
	for i, status := range p.Spec.CountStatus {
		if !statusPattern.MatchString(status) {
			c.add(at.index(i), "%.80q is not a status; use a code from 100 to 599, or a class such as 4xx", status)
		}
	}
	if p.Open() && p.Algorithm.Adjust == nil {
		c.add(p.at, "countStatus and settle need an Adjust step, which %s lacks; add one, or use another algorithm", p.Algorithm.Name)
	}
}

// checkCost refuses a fixed cost that fits no plan. One that fits only some is
// how a plan is kept from an expensive route.
func (c *Compiler) checkCost(at place, p *Policy, cost int64) {
	if cost < 0 || cost > rate.MaxLimit {
		c.add(at, "%d is out of range; use 1 to 10^12", cost)
		return
	}
	if cost <= 1 {
		return
	}
	offOnAPlan := slices.Contains(slices.Collect(maps.Values(p.plans)), nil)
	if p.Base == nil || p.Spec.RateFunc != nil || offOnAPlan {
		return
	}
	var largest int64
	for _, t := range p.Tiers() {
		if t.Fits(cost) {
			return
		}
		largest = max(largest, t.Rule.Capacity)
	}
	c.add(at, "a cost of %d can never fit in %d; lower the cost or raise the limit", cost, largest)
}
