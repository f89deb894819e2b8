package header

import (
	"bytes"
	"strconv"

	"github.com/ratelimit/ratelimit/core/internal/decide"
)

// nameApart numbers a check whose name the list has, in any letter case, as the
// draft wants no two alike. It reports false if the list has the policy itself,
// which a handler's Take may have asked again.
func nameApart(list []byte, ch *decide.Check, rejected bool) bool {
	if ch.Twin = 0; !hasName(list, ch.Tier.Text.Name) {
		return true
	}
	if rejected && ch.Tier.Policy.Named && bytes.Contains(list, []byte(ch.Tier.Text.Item)) {
		return false
	}
	for ch.Twin = 2; hasName(list, strconv.Quote(ch.Name())); {
		ch.Twin++
	}
	return true
}

// hasName reports whether an item of the list has this quoted name.
func hasName(list []byte, name string) bool {
	for i := 0; i+len(name) <= len(list); i++ {
		starts := list[i] == '"' && (i == 0 || list[i-1] == ' ' || list[i-1] == ',')
		if starts && list[i+len(name)-1] == '"' && bytes.EqualFold(list[i:i+len(name)], []byte(name)) {
			return true
		}
	}
	return false
}
