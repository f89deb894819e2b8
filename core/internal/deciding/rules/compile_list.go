package rules

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/api"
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
	rule        *RouteRule
	perEndpoint bool
}

// list compiles the entries of the default, of a rule, or of a Limit or Take.
func (c *Compiler) list(entries []api.Policy, s site) []Binding {
	var list []Binding
	for i, entry := range entries {
		at := s.at.index(i)
		for _, item := range c.items(at, entry) {
			if isWord(item.Use, "off") {
				if len(entries) > 1 || item.Use != strings.TrimSpace(entry.Use) {
					c.add(at, "off cannot stand beside other limits; remove one or the other")
				}
				c.onlyFields(at, item, api.Policy{}, "off has no options; remove them")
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
func (c *Compiler) items(at place, entry api.Policy) []api.Policy {
	text := cmp.Or(entry.Use, entry.Rate)
	if text == "" || c.Named[entry.Use] != nil || c.limiters[entry.Use] != nil {
		return []api.Policy{entry}
	}
	parts, err := rate.Split(text)
	if err != nil {
		c.add(at, "%v", err)
	}
	items := make([]api.Policy, min(len(parts), MaxList+1))
	for i := range items {
		items[i] = entry
		if entry.Use != "" {
			items[i].Use = parts[i]
		} else {
			items[i].Rate = parts[i]
		}
	}
	return items
}

// bindings returns what one entry stands for: a named policy, an own limiter, the
// default, or an inline limit.
func (c *Compiler) bindings(at place, entry api.Policy, s site) []Binding {
	switch use := entry.Use; {
	case c.Named[use] != nil:
		c.onlyFields(at, entry, api.Policy{Cost: entry.Cost}, "only cost can be set beside use; set other options on the policy itself")
		c.checkCost(at.field("cost"), c.Named[use], entry.Cost)
		if entry.Cost != 0 && c.Named[use].Kind == Slots {
			c.add(at.field("cost"), "each request takes one slot; remove cost")
		}
		b := Bind(c.Named[use])
		b.Cost = cmp.Or(entry.Cost, b.Cost)
		b.OwnCost = entry.Cost != 0
		return []Binding{b}
	case c.limiters[use] != nil:
		return []Binding{Bind(c.limiterPolicy(at, entry))}
	case isWord(use, "default"):
		return c.inherit(at, entry, s)
	case use != "" && (use[0] < '0' || use[0] > '9'):
		names := slices.AppendSeq(slices.Collect(maps.Keys(c.Named)), maps.Keys(c.limiters))
		c.add(at, "unknown policy %.80q; %s", use, spell.Fix(use, names))
		return nil
	case use != "" && entry.Rate != "":
		c.add(at, "the entry has both use and rate; keep one")
	}
	entry.Rate = cmp.Or(entry.Rate, entry.Use)
	entry.Use = ""
	p := c.policy(at, entry, s.id, "")
	p.PerEndpoint = s.perEndpoint
	if s.rule != nil {
		p.Origin = InARule
	}
	return []Binding{Bind(p)}
}

func (c *Compiler) inherit(at place, entry api.Policy, s site) []Binding {
	if s.rule == nil {
		c.add(at, "only a route's rule can name the default; list the policies here")
		return nil
	}
	c.onlyFields(at, entry, api.Policy{}, "default has no options; list the policy with its cost beside it")
	list := slices.Clone(c.defaults)
	for i := range list {
		list[i].inherited = true
	}
	return list
}

func (c *Compiler) limiterPolicy(at place, entry api.Policy) *Policy {
	c.onlyFields(at, entry, api.Policy{Name: entry.Name, Stage: entry.Stage, Hidden: entry.Hidden, Shadow: entry.Shadow},
		"an own limiter takes only name, stage, hidden and shadow; remove the other options")
	p := &Policy{
		Kind:    OwnLimiter,
		Spec:    entry,
		at:      at,
		Name:    printable(entry.Use),
		Label:   printable(cmp.Or(entry.Name, entry.Use)),
		Limiter: c.limiters[entry.Use],
		Shadow:  entry.Shadow || c.allShadows,
	}
	c.stage(p)
	return p
}

// onlyFields complains if entry sets anything but Use and the fields of allowed.
func (c *Compiler) onlyFields(at place, entry, allowed api.Policy, complaint string) {
	allowed.Use = entry.Use
	if !reflect.DeepEqual(entry, allowed) {
		c.add(at, "%s", complaint)
	}
}

// join adds b to a list. A policy that the rule and the default both name is
// charged once, as the rule says.
func (c *Compiler) join(at place, list []Binding, b Binding) []Binding {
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

func (c *Compiler) checkLimiterRefunds(at place, list []Binding) {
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
	return slices.ContainsFunc(list, func(b Binding) bool { return b.Policy.Kind == OwnLimiter })
}
