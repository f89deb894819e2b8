// Package spell helps to show people's text back to them: safely, and with what a
// misspelt word was meant to be.
package spell

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Longer words are no typos, and more choices are no help in a message.
const maxWord, maxListed = 64, 20

// Nearest returns the first of the choices that are nearest to a word, or "" if none is near.
func Nearest(word string, choices []string) (best string) {
	bestDistance := max(2, len(word)/3) + 1
	for _, choice := range choices {
		if len(word) > maxWord || len(choice) > maxWord {
			continue
		}
		if d := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(choice)); d < bestDistance {
			best, bestDistance = choice, d
		}
	}
	return best
}

// Fix returns advice for a word that is none of the choices: the nearest one if
// it is near, or else the list.
func Fix(word string, choices []string) string {
	choices = slices.Sorted(slices.Values(choices))
	best := Nearest(word, choices)
	switch {
	case best != "":
		return fmt.Sprintf("did you mean %q?", best)
	case len(choices) == 0:
		return "none is defined, so define it first"
	case len(choices) > maxListed:
		choices = append(choices[:maxListed], "...")
	}
	return "use one of: " + strings.Join(choices, ", ")
}

// Printable escapes what a terminal would act on, or that would disguise text.
func Printable(text string) string {
	quoted := strconv.QuoteToGraphic(text)
	return unescape.Replace(quoted[1 : len(quoted)-1])
}

var unescape = strings.NewReplacer(`\"`, `"`, `\\`, `\`)
