package replay

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// Caveat is a policy that a log cannot judge, or only in part.
type Caveat struct {
	Policy string `json:"policy"`
	Reason string `json:"reason"`
}

// leftOut says why a log cannot judge a policy at all, or is empty. Such a policy
// would fall back to the address, and report rejections that would not happen.
func leftOut(p *rules.Policy) string {
	switch {
	case p.Kind == rules.OwnLimiter:
		return "it is an own limiter"
	case p.Kind == rules.Slots:
		return "a log does not show which requests ran at the same time"
	case key.TraitsOf(p.Key).NotInLogs:
		return "a log does not show its key, " + strings.Join(p.Spec.Key, ", ")
	case !slices.Contains(algorithm.Builtin(), p.Algorithm):
		return "its algorithm is a custom one"
	default:
		return ""
	}
}

func caveatsOf(set *rules.Set, hasUsers bool) (caveats []Caveat) {
	seen := map[string]bool{}
	add := func(p *rules.Policy, site string, belowPrefix bool) {
		c := Caveat{Policy: p.Name, Reason: whyNotJudged(p, belowPrefix, hasUsers)}
		if p.Origin != rules.UnderPolicies && p.Kind != rules.OwnLimiter {
			c.Policy = strings.TrimSpace(p.Spec.Name+" "+p.Spec.Rate) + " in " + site
		}
		if c.Reason != "" && !seen[c.Policy] {
			seen[c.Policy] = true
			caveats = append(caveats, c)
		}
	}
	for _, b := range set.Unmatched.All {
		add(b.Policy, "default", false)
	}
	for _, name := range slices.Sorted(maps.Keys(set.Named)) {
		add(set.Named[name], "", false)
	}
	for _, r := range set.Rules {
		for _, b := range r.Policies.All {
			if b.InOwnRule() {
				add(b.Policy, r.Text, r.Pattern.Prefix)
			}
		}
	}
	return caveats
}

// whyNotJudged is empty for a policy that the log can judge in full.
func whyNotJudged(p *rules.Policy, belowPrefix, hasUsers bool) string {
	switch reason := leftOut(p); {
	case reason != "":
		return "left out: " + reason
	case p.AfterAuth && !hasUsers:
		return "left out: it comes after authentication, and no line names a user"
	case belowPrefix && p.PerEndpoint || p.KeyedBy(key.Endpoint):
		return "in part: a log does not show routes, so paths that no exact rule names count together and may be rejected too often"
	case p.Spec.Wait > 0:
		return "in part: a replay holds no request up, so those that would have waited count as rejected"
	case p.Spec.Anchored:
		return "in part: a log does not show anchors, so every period follows the calendar"
	case p.Spec.Settle:
		return "in part: a log does not show real costs, so each request pays the estimate"
	case len(p.Spec.Plans) > 0:
		return "in part: a log does not show plans, so every user has the one of --plan, and lines without a user are left out"
	default:
		return ""
	}
}

// caveatsOf429 returns those of a log that has rejections of its own.
func caveatsOf429(set *rules.Set, hasUsers bool) (caveats []Caveat) {
	const reason = "in part: a log does not show what its requests with status 429 would have got, so they are not counted"
	for p := range set.Policies() {
		isJudged := leftOut(p) == "" && (hasUsers || !p.AfterAuth)
		if isJudged && !p.Counts(http.StatusTooManyRequests) {
			caveats = append(caveats, Caveat{Policy: p.Name, Reason: reason})
		}
	}
	return caveats
}
