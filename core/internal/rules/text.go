package rules

import (
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

const maxName = 64

// TierText is the part of the quota headers that is the same for every request.
type TierText struct {
	// Name is the label as an RFC 9651 string, whose escapes are Go's. Item is
	// Name with the parameters of RateLimit-Policy.
	Name, Item string
	Limit      string
}

// Describe returns a tier's text.
func Describe(t *Tier) TierText {
	const second = 1_000_000
	text := TierText{Name: strconv.Quote(t.Policy.Label), Limit: strconv.FormatInt(t.Rule.Limit, 10)}
	text.Item = text.Name + ";q=" + text.Limit
	if w := t.Rule.Interval; w > 0 && w%second == 0 && t.Rule.Align != algorithm.AlignMonth {
		text.Item += ";w=" + strconv.FormatInt(w/second, 10)
	}
	return text
}

// printable makes any text fit for a header.
func printable(text string) string {
	text = strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '_'
		}
		return r
	}, text)
	return text[:min(len(text), maxName)]
}
