package rules

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

// mistakes collects what is wrong, so that a user sees it all at once.
type mistakes []api.Mistake

func (ms *mistakes) add(at place, format string, args ...any) {
	*ms = append(*ms, api.Mistake{Path: at, Message: fmt.Sprintf(format, args...)})
}

func (ms mistakes) orNil() error {
	if len(ms) == 0 {
		return nil
	}
	return api.Mistakes(ms)
}

// place is the path to a value in a configuration.
type place []string

func (p place) field(name string) place { return append(slices.Clip(p), name) }
func (p place) index(i int) place       { return p.field(strconv.Itoa(i)) }

// oneOf returns the choice that value spells, in any letter case.
func oneOf[T ~string](ms *mistakes, at place, value T, choices ...T) T {
	var names []string
	for _, choice := range choices {
		if strings.EqualFold(string(value), string(choice)) {
			return choice
		}
		names = append(names, string(choice))
	}
	ms.add(at, "unknown value %.80q; %s", value, spell.Fix(string(value), names))
	return choices[0]
}

func isWord(text, word string) bool { return strings.EqualFold(strings.TrimSpace(text), word) }
