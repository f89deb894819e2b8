package core

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/rate"
	"github.com/ratelimit/ratelimit/core/internal/spell"
	"github.com/ratelimit/ratelimit/core/store"
)

// maxList leaves room in one store call for a request that several rules match.
const maxList = store.MaxOps / 16

// binding is one use of a policy.
type binding struct {
	policy *policy
	// cost overrides the policy's, if not zero.
	cost int64
	// rule is the rule in force; inherited says that the default named the policy.
	rule      *rule
	inherited bool
	// endpoint is set once the binding is part of a plan.
	endpoint *endpoint
}

// site is a place that holds a list.
type site struct {
	at place
	// id is the site's part in the identity of its inline limits' counters.
	id          string
	rule        *rule
	perEndpoint bool
}

func (c *compiler) list(entries List, s site) []binding {
	var list []binding
	for i, entry := range entries {
		at := s.at.index(i)
		for _, item := range c.items(at, entry) {
			if isWord(item.Use, "off") {
				if len(entries) > 1 || item.Use != strings.TrimSpace(entry.Use) {
					c.add(at, "off cannot stand beside other limits; remove one or the other")
				}
				c.onlyFields(at, item, Policy{}, "off has no options; remove them")
				continue
			}
			for _, b := range c.bindings(at, item, s) {
				b.rule = s.rule
				list = c.join(at, list, b)
			}
		}
		if len(list) > maxList {
			c.add(s.at, "the list is too long; use at most %d limits", maxList)
			break
		}
	}
	c.checkLimiterRefunds(s.at, list)
	return list
}

// items splits an entry such as "5/second; 100/hour" into one for each part.
func (c *compiler) items(at place, entry Policy) List {
	text := cmp.Or(entry.Use, entry.Rate)
	if text == "" || c.named[entry.Use] != nil || c.config.Limiters[entry.Use] != nil {
		return List{entry}
	}
	parts, err := rate.Split(text)
	if err != nil {
		c.add(at, "%v", err)
	}
	items := make(List, min(len(parts), maxList+1))
	for i := range items {
		if items[i] = entry; entry.Use != "" {
			items[i].Use = parts[i]
		} else {
			items[i].Rate = parts[i]
		}
	}
	return items
}

func (c *compiler) bindings(at place, entry Policy, s site) []binding {
	switch use := entry.Use; {
	case c.named[use] != nil:
		c.onlyFields(at, entry, Policy{Cost: entry.Cost}, "only cost can be set beside use; set other options on the policy itself")
		c.checkCost(at.field("cost"), c.named[use], entry.Cost)
		return []binding{{policy: c.named[use], cost: entry.Cost}}
	case c.config.Limiters[use] != nil:
		return []binding{{policy: c.limiterPolicy(at, entry)}}
	case isWord(use, "default"):
		return c.inherit(at, entry, s)
	case use != "" && (use[0] < '0' || use[0] > '9'):
		names := slices.AppendSeq(slices.Collect(maps.Keys(c.named)), maps.Keys(c.config.Limiters))
		c.add(at, "unknown policy %.80q; %s", use, spell.Fix(use, names))
		return nil
	case use != "" && entry.Rate != "":
		c.add(at, "the entry has both use and rate; keep one")
	}
	entry.Use, entry.Rate = "", cmp.Or(entry.Rate, entry.Use)
	p := c.policy(at, entry, s.id, "")
	p.perEndpoint = s.perEndpoint
	return []binding{{policy: p}}
}

func (c *compiler) inherit(at place, entry Policy, s site) []binding {
	if s.rule == nil {
		c.add(at, "only a route's rule can name the default; list the policies here")
		return nil
	}
	c.onlyFields(at, entry, Policy{}, "default has no options; list the policy with its cost beside it")
	list := slices.Clone(c.defaults)
	for i := range list {
		list[i].inherited = true
	}
	return list
}

func (c *compiler) limiterPolicy(at place, entry Policy) *policy {
	c.onlyFields(at, entry, Policy{Name: entry.Name, Stage: entry.Stage, Hidden: entry.Hidden, Shadow: entry.Shadow},
		"an own limiter takes only name, stage, hidden and shadow; remove the other options")
	p := &policy{
		spec:    entry,
		at:      at,
		name:    printable(entry.Use),
		label:   printable(cmp.Or(entry.Name, entry.Use)),
		limiter: c.config.Limiters[entry.Use],
		shadow:  entry.Shadow || c.config.Shadow,
	}
	p.quoted = quote(p.label)
	c.stage(p)
	return p
}

// onlyFields complains if entry sets anything but Use and the fields of allowed.
func (c *compiler) onlyFields(at place, entry, allowed Policy, complaint string) {
	if allowed.Use = entry.Use; !reflect.DeepEqual(entry, allowed) {
		c.add(at, "%s", complaint)
	}
}

// join adds b to a list. A policy that the rule and the default both name is
// charged once, as the rule says.
func (c *compiler) join(at place, list []binding, b binding) []binding {
	for i, other := range list {
		switch p, q := b.policy, other.policy; {
		case p.is(q) && b.inherited != other.inherited:
			if other.inherited {
				list[i] = b
			}
		case p.is(q):
			c.add(at, "%q is listed twice; remove one", p.name)
		case p.sharesCounter(q):
			c.add(at, "%q and %q would share a counter, as their algorithm, interval and key are the same; remove one, or define it under policies", q.label, p.label)
		case p.label == q.label && (c.named[p.name] != p || c.named[q.name] != q): // two named ones are reported already
			c.add(at, "two limits have the header name %q; give one of them another name", p.label)
		default:
			continue
		}
		return list
	}
	return append(list, b)
}

func (c *compiler) checkLimiterRefunds(at place, list []binding) {
	if !hasLimiter(list) {
		return
	}
	for _, b := range list {
		if a := b.policy.algorithm; a != nil && a.Adjust == nil {
			c.add(at, "%q must be refunded when an own limiter rejects, but %s has no Adjust step; add one, or use another algorithm", b.policy.name, a.Name)
		}
	}
}

func hasLimiter(list []binding) bool {
	return slices.ContainsFunc(list, func(b binding) bool { return b.policy.limiter != nil })
}

// is reports whether charging both would charge one thing twice.
func (p *policy) is(q *policy) bool {
	return p == q || p.limiter != nil && q.limiter != nil && p.spec.Use == q.spec.Use
}

func (p *policy) sharesCounter(q *policy) bool {
	return p.id == q.id && slices.ContainsFunc(p.tiers(), func(t *tier) bool {
		return slices.ContainsFunc(q.tiers(), func(u *tier) bool { return t.counter == u.counter })
	})
}

// limitList returns the policies of a Limit stage under this ruleset.
func (rs *ruleset) limitList(s *Stage) ([]binding, error) {
	if list, ok := rs.limitLists.Get(s); ok || rs.unlimited {
		return list, nil
	}
	list, err := rs.listInCode("Limit", s.limits, site{id: "Limit", perEndpoint: true})
	if err == nil {
		list, _ = rs.limitLists.Put(s, list)
	}
	return list, err
}

// listInCode compiles the arguments of Limit or Take.
func (rs *ruleset) listInCode(function string, entries []string, s site) ([]binding, error) {
	c, at := compiler{ruleset: rs}, place{function + "(" + strings.Join(entries, ", ") + ")"}
	s.at = at
	list := c.list(Use(entries...), s)
	if len(list) == 0 && len(c.Mistakes) == 0 {
		c.add(at, "this limits nothing; pass a rate or a policy's name")
	}
	for i := range c.Mistakes {
		c.Mistakes[i].Path = at
	}
	return list, c.orNil()
}
