package header

import (
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// addPolicies returns RateLimit-Policy with the checks from an index on, and gives
// each the suffix that its name has there. The text is the same for most requests, so
// each tier keeps the latest list that it was added to.
func addPolicies(list string, result *decide.Result, from int) string {
	for i := from; i < result.Len(); i++ {
		ch := result.At(i)
		if !public(ch) {
			continue
		}
		if list == "" {
			list = ch.Tier.Text.Item
			continue
		}
		added := ch.Tier.Text.Latest.Load()
		if added == nil || added.Before != list {
			added = addPolicy(list, *ch)
			ch.Tier.Text.Latest.Store(added)
		}
		// A handler's Take may have asked a policy again that the list has.
		if added.Repeats && result.Outcome() == api.Rejected {
			continue
		}
		list = added.After
		ch.NameSuffix = added.NameSuffix
	}
	return list
}

// addPolicy adds a check to RateLimit-Policy. It gets a number if the list has its
// name in any letter case, as the draft wants no two alike.
func addPolicy(list string, ch decide.Check) *rules.PolicyList {
	ch.NameSuffix = 0
	for hasName(list, strconv.Quote(ch.Name())) {
		ch.NameSuffix = max(ch.NameSuffix+1, 2)
	}
	text := &ch.Tier.Text
	parameters := strings.TrimPrefix(text.Item, text.Name)
	return &rules.PolicyList{
		Before:     list,
		After:      string(startItem([]byte(list), &ch)) + parameters,
		NameSuffix: ch.NameSuffix,
		Repeats:    ch.Tier.Policy.Origin == rules.UnderPolicies && strings.Contains(list, text.Item),
	}
}

// hasName reports whether an item of the list has this quoted name.
func hasName(list, name string) bool {
	for i := 0; i+len(name) <= len(list); i++ {
		startsItem := list[i] == '"' && (i == 0 || list[i-1] == ' ' || list[i-1] == ',')
		if startsItem && strings.EqualFold(list[i:i+len(name)], name) {
			return true
		}
	}
	return false
}
