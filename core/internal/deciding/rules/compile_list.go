package rules

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
	"github.com/ratelimit/ratelimit/core/store"
)

// MaxList is the most limits in a list. It leaves room in one store call for a
// request that several rules match.
const MaxList = store.MaxOps / 16

// site is a place that holds a list.
type site struct {
	at place
	// id is the site's part in the identity of its inline limits' counters.
	id          string
	rule        *Rule
	perEndpoint bool
}

func (c *compiler) list(entries []PolicySpec, s site) []Binding {
	var list []Binding
	for i, entry := range entries {
		at := s.at.index(i)
		for _, item := range c.items(at, entry) {
			if isWord(item.Use, "off") {
				if len(entries) > 1 || item.Use != strings.TrimSpace(entry.Use) {
					c.add(at, "off cannot stand beside other limits; remove one or the other")
				}
				c.onlyFields(at, item, PolicySpec{}, "off has no options; remove them")
				continue
			}
			for _, b := range c.bindings(at, item, s) {
				b.Rule = s.rule
				list = c.join(at, list, b)
			}
		}
		if len(list) > MaxList {
			c.add(s.at, "the list is too long; use at most %d limits", MaxList)
			break
		}
	}
	c.checkLimiterRefunds(s.at, list)
	return list
}

// items splits an entry such as "5/second; 100/hour" into one for each part.
func (c *compiler) items(at place, entry PolicySpec) []PolicySpec {
	text := cmp.Or(entry.Use, entry.Rate)
	if text == "" || c.Named[entry.Use] != nil || c.Spec.Limiters[entry.Use] != nil {
		return []PolicySpec{entry}
	}
	parts, err := rate.Split(text)
	if err != nil {
		c.add(at, "%v", err)
	}
	items := make([]PolicySpec, min(len(parts), MaxList+1))
	for i := range items {
		if items[i] = entry; entry.Use != "" {
			items[i].Use = parts[i]
		} else {
			items[i].Rate = parts[i]
		}
	}
	return items
}

func (c *compiler) bindings(at place, entry PolicySpec, s site) []Binding {
	switch use := entry.Use; {
	case c.Named[use] != nil:
		c.onlyFields(at, entry, PolicySpec{Cost: entry.Cost}, "only cost can be set beside use; set other options on the policy itself")
		if c.checkCost(at.field("cost"), c.Named[use], entry.Cost); entry.Cost != 0 && c.Named[use].Concurrent {
			c.add(at.field("cost"), "each request takes one slot; remove cost")
		}
		b := Bind(c.Named[use])
		b.Cost, b.OwnCost = cmp.Or(entry.Cost, b.Cost), entry.Cost != 0
		return []Binding{b}
	case c.Spec.Limiters[use] != nil:
		return []Binding{Bind(c.limiterPolicy(at, entry))}
	case isWord(use, "default"):
		return c.inherit(at, entry, s)
	case use != "" && (use[0] < '0' || use[0] > '9'):
		names := slices.AppendSeq(slices.Collect(maps.Keys(c.Named)), maps.Keys(c.Spec.Limiters))
		c.add(at, "unknown policy %.80q; %s", use, spell.Fix(use, names))
		return nil
	case use != "" && entry.Rate != "":
		c.add(at, "the entry has both use and rate; keep one")
	}
	entry.Use, entry.Rate = "", cmp.Or(entry.Rate, entry.Use)
	p := c.policy(at, entry, s.id, "")
	p.PerEndpoint = s.perEndpoint
	return []Binding{Bind(p)}
}

func (c *compiler) inherit(at place, entry PolicySpec, s site) []Binding {
	if s.rule == nil {
		c.add(at, "only a route's rule can name the default; list the policies here")
		return nil
	}
	c.onlyFields(at, entry, PolicySpec{}, "default has no options; list the policy with its cost beside it")
	list := slices.Clone(c.defaults)
	for i := range list {
		list[i].inherited = true
	}
	return list
}

func (c *compiler) limiterPolicy(at place, entry PolicySpec) *Policy {
	c.onlyFields(at, entry, PolicySpec{Name: entry.Name, Stage: entry.Stage, Hidden: entry.Hidden, Shadow: entry.Shadow},
		"an own limiter takes only name, stage, hidden and shadow; remove the other options")
	p := &Policy{
		Spec:    entry,
		at:      at,
		Name:    printable(entry.Use),
		Label:   printable(cmp.Or(entry.Name, entry.Use)),
		Limiter: c.Spec.Limiters[entry.Use],
		Shadow:  entry.Shadow || c.Spec.Shadow,
	}
	p.Hidden = p.Shadow || entry.Hidden
	c.stage(p)
	return p
}

// onlyFields complains if entry sets anything but Use and the fields of allowed.
func (c *compiler) onlyFields(at place, entry, allowed PolicySpec, complaint string) {
	if allowed.Use = entry.Use; !reflect.DeepEqual(entry, allowed) {
		c.add(at, "%s", complaint)
	}
}

// join adds b to a list. A policy that the rule and the default both name is
// charged once, as the rule says.
func (c *compiler) join(at place, list []Binding, b Binding) []Binding {
	for i, other := range list {
		switch p, q := b.Policy, other.Policy; {
		case p.Is(q) && b.inherited != other.inherited:
			if other.inherited {
				list[i] = b
			}
		case p.Is(q):
			c.add(at, "%q is listed twice; remove one", p.Name)
		case p.sharesCounter(q):
			c.add(at, "%q and %q would share a counter, as their algorithm, interval and key are the same; remove one, or define it under policies", q.Label, p.Label)
		case p.Label == q.Label && (c.Named[p.Name] != p || c.Named[q.Name] != q): // two named ones are reported already
			c.add(at, "two limits have the header name %q; give one of them another name", p.Label)
		default:
			continue
		}
		return list
	}
	return append(list, b)
}

func (c *compiler) checkLimiterRefunds(at place, list []Binding) {
	if !hasLimiter(list) {
		return
	}
	for _, b := range list {
		if a := b.Policy.Algorithm; a != nil && a.Adjust == nil {
			c.add(at, "%q must be refunded when an own limiter rejects, but %s has no Adjust step; add one, or use another algorithm", b.Policy.Name, a.Name)
		}
	}
}

func hasLimiter(list []Binding) bool {
	return slices.ContainsFunc(list, func(b Binding) bool { return b.Policy.Limiter != nil })
}
