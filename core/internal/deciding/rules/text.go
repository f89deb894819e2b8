package rules

import (
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

const maxName = 64

// TierText is the part of the quota headers that is the same for every request.
type TierText struct {
	// Name is the label as an RFC 9651 string, whose escapes are Go's.
	Name string
	// Item is Name with the parameters of RateLimit-Policy.
	Item  string
	Limit string
	// AlwaysXRateLimit is an own limiter's wish for the X-RateLimit headers.
	AlwaysXRateLimit bool
	// Latest is the latest RateLimit-Policy that Item was added to.
	Latest *atomic.Pointer[PolicyList]
}

// PolicyList is RateLimit-Policy before and after an item was added.
type PolicyList struct {
	Before, After string
	// NameSuffix is the number that the item's name got, if the list had that name.
	NameSuffix uint16
	// Repeats says that the list had the very same policy.
	Repeats bool
}

// Describe returns a tier's text.
func Describe(t *Tier) TierText {
	const second = 1_000_000
	text := TierText{
		Name:   strconv.Quote(t.Policy.Label),
		Limit:  strconv.FormatInt(t.Rule.Limit, 10),
		Latest: new(atomic.Pointer[PolicyList]),
	}
	interval := t.Rule.Interval
	inMonths := t.Rule.Align == algorithm.AlignMonth || t.Calendar != nil && t.Calendar.Months > 0
	text.Item = text.Name + ";q=" + text.Limit
	if t.Policy.Kind == Slots {
		text.Item += `;qu="concurrent-requests"`
	} else if interval > 0 && interval%second == 0 && !inMonths {
		text.Item += ";w=" + strconv.FormatInt(interval/second, 10)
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
