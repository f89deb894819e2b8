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
	// needsUsers says that the caveat holds only for a log without any.
	needsUsers bool
}

// leftOut says why a log cannot judge a policy at all, or is empty. Such a policy
// would fall back to the address, and report rejections that would not happen.
func leftOut(p *rules.Policy) string {
	switch {
	case p.Limiter != nil:
		return "it is an own limiter"
	case p.Concurrent:
		return "a log does not show which requests ran at the same time"
	case key.TraitsOf(p.Key).NotInLogs:
		return "a log does not show its key, " + strings.Join(p.Spec.Key, ", ")
	case !slices.Contains(algorithm.Builtin(), p.Algorithm):
		return "its algorithm is a custom one"
	default:
		return ""
	}
}

func caveatsOf(set *rules.Set) (caveats []Caveat) {
	seen := map[string]bool{}
	add := func(p *rules.Policy, site string, belowPrefix bool) {
		c := caveatOf(p, belowPrefix)
		c.Policy = p.Name
		if !p.Named && p.Limiter == nil {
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

func caveatOf(p *rules.Policy, belowPrefix bool) Caveat {
	switch reason := leftOut(p); {
	case reason != "":
		return Caveat{Reason: "left out: " + reason}
	case belowPrefix && p.PerEndpoint || p.KeyedBy(key.Endpoint):
		return Caveat{Reason: "in part: a log does not show routes, so paths that no exact rule names count together and may be rejected too often"}
	case p.Spec.Wait > 0:
		return Caveat{Reason: "in part: a replay holds no request up, so those that would have waited count as rejected"}
	case p.Spec.Anchored:
		return Caveat{Reason: "in part: a log does not show anchors, so every period follows the calendar"}
	case p.Spec.Settle:
		return Caveat{Reason: "in part: a log does not show real costs, so each request pays the estimate"}
	case len(p.Spec.Plans) > 0:
		return Caveat{Reason: "in part: a log does not show plans, so every user has the one of --plan, and lines without a user are left out"}
	case p.AfterAuth:
		return Caveat{Reason: "left out: it comes after authentication, and no line names a user", needsUsers: true}
	default:
		return Caveat{}
	}
}

// caveatsOf429 returns those of a log that has rejections of its own.
func caveatsOf429(set *rules.Set) (caveats []Caveat) {
	const reason = "in part: a log does not show what its requests with status 429 would have got, so they are not counted"
	for p := range set.Policies() {
		if !p.Counts(http.StatusTooManyRequests) {
			caveats = append(caveats, Caveat{Policy: p.Name, Reason: reason})
		}
	}
	return caveats
}
