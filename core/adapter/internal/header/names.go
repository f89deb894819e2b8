package header

import (
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// addPolicy adds a check to RateLimit-Policy. It gets a number if the list has its
// name in any letter case, as the draft wants no two alike.
func addPolicy(list string, ch *decide.Check) *rules.PolicyList {
	text, named := ch.Tier.Text, *ch
	for named.Twin = 0; hasName(list, strconv.Quote(named.Name())); {
		named.Twin = max(named.Twin+1, 2)
	}
	return &rules.PolicyList{
		Before: list, After: string(appendName([]byte(list), &named)) + text.Item[len(text.Name):],
		Twin: named.Twin, Repeats: ch.Tier.Policy.Named && strings.Contains(list, text.Item),
	}
}

// hasName reports whether an item of the list has this quoted name.
func hasName(list, name string) bool {
	for i := 0; i+len(name) <= len(list); i++ {
		starts := list[i] == '"' && (i == 0 || list[i-1] == ' ' || list[i-1] == ',')
		if starts && strings.EqualFold(list[i:i+len(name)], name) {
			return true
		}
	}
	return false
}
