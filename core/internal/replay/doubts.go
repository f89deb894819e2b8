package replay

import (
	"maps"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/route"
)

// Doubt is a policy that a log cannot judge, or only in part.
type Doubt struct {
	Policy string `json:"policy"`
	Reason string `json:"reason"`
	// afterAuth says that the policy is charged for lines with a user, and
	// needsUsers that the doubt holds only for a log without any.
	afterAuth, needsUsers bool
}

// restrict makes the policies skip what a log does not show, rather than fall
// back to the address and report rejections that would not happen.
func restrict(cfg *core.Config) (doubts []Doubt) {
	for _, name := range slices.Sorted(maps.Keys(cfg.Limiters)) {
		doubts = append(doubts, Doubt{Policy: name, Reason: "left out: it is an own limiter"})
	}
	edit := func(name string, p core.Policy, perRoute bool) core.Policy {
		if doubt := restrictPolicy(&p, cfg.Algorithms, perRoute); doubt.Reason != "" {
			doubt.Policy = name
			doubts = append(doubts, doubt)
		}
		return p
	}
	editList := func(site string, list core.List) core.List {
		list = slices.Clone(list)
		rule, _ := route.ParseRule(site)
		for i, p := range list {
			if cfg.Limiters[p.Use] == nil && cfg.Policies[p.Use].Rate == "" {
				list[i] = edit(strings.TrimSpace(p.Name+" "+p.Use+p.Rate)+" in "+site, p, rule.Prefix && strings.ContainsAny(p.Use+p.Rate, "0123456789"))
			}
		}
		return list
	}
	cfg.Policies, cfg.Routes, cfg.Default = maps.Clone(cfg.Policies), maps.Clone(cfg.Routes), editList("default", cfg.Default)
	for _, name := range slices.Sorted(maps.Keys(cfg.Policies)) {
		cfg.Policies[name] = edit(name, cfg.Policies[name], false)
	}
	for _, rule := range slices.Sorted(maps.Keys(cfg.Routes)) {
		cfg.Routes[rule] = editList(rule, cfg.Routes[rule])
	}
	return doubts
}

func restrictPolicy(p *core.Policy, custom []*algorithm.Algorithm, perRoute bool) (doubt Doubt) {
	keyedBy := func(kind string) bool {
		return slices.ContainsFunc(p.Key, func(part string) bool { return strings.HasPrefix(strings.ToLower(part), kind) })
	}
	switch {
	case keyedBy("header"), keyedBy("attr"):
		doubt.Reason = "left out: a log does not show its key, " + strings.Join(p.Key, ", ")
	case slices.ContainsFunc(custom, func(a *algorithm.Algorithm) bool { return strings.EqualFold(a.Name, p.Algorithm) }):
		doubt.Reason = "left out: its algorithm is a custom one"
	}
	if doubt.Reason != "" {
		p.SkipFunc = func(core.Request) bool { return true }
		return doubt
	}
	doubt.afterAuth = keyedBy("identity") || len(p.Plans) > 0 || strings.EqualFold(string(p.Stage), string(core.AfterAuth))
	if doubt.afterAuth {
		p.SkipFunc = func(r core.Request) bool { return r.Identity.ID == "" }
	}
	switch {
	case perRoute || keyedBy("endpoint"):
		doubt.Reason = "in part: a log does not show routes, so paths that no exact rule names count together and may be rejected too often"
	case p.Settle:
		doubt.Reason = "in part: a log does not show real costs, so each request pays the estimate"
	case len(p.Plans) > 0:
		doubt.Reason = "in part: a log does not show plans, so every user has the one of --plan, and lines without a user are left out"
	case doubt.afterAuth:
		doubt.Reason, doubt.needsUsers = "left out: it comes after authentication, and no line names a user", true
	}
	return doubt
}
