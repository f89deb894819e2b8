package rules

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

// Mistake is one fault in a configuration.
type Mistake struct {
	File    string
	Line    int
	Path    []string
	Message string
}

// String returns "file:line: path: message", without control characters.
func (m Mistake) String() string {
	text := m.Message
	if len(m.Path) > 0 {
		text = strings.Join(m.Path, ".") + ": " + text
	}
	if m.Line > 0 {
		text = fmt.Sprintf("%s:%d: %s", m.File, m.Line, text)
	} else if m.File != "" {
		text = m.File + ": " + text
	}
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// Mistakes is all the faults that were found.
type Mistakes []Mistake

// Error returns one line per mistake.
func (ms Mistakes) Error() string {
	lines := make([]string, len(ms))
	for i, m := range ms {
		lines[i] = m.String()
	}
	return strings.Join(lines, "\n")
}

func (ms *Mistakes) add(at place, format string, args ...any) {
	*ms = append(*ms, Mistake{Path: at, Message: fmt.Sprintf(format, args...)})
}

func (ms Mistakes) orNil() error {
	if len(ms) == 0 {
		return nil
	}
	return ms
}

// place is the path to a value in a configuration.
type place []string

func (p place) field(name string) place { return append(slices.Clip(p), name) }
func (p place) index(i int) place       { return p.field(strconv.Itoa(i)) }

// oneOf returns the choice that value spells, in any letter case.
func oneOf[T ~string](ms *Mistakes, at place, value T, choices ...T) T {
	names := make([]string, len(choices))
	for i, choice := range choices {
		if names[i] = string(choice); strings.EqualFold(string(value), names[i]) {
			return choice
		}
	}
	ms.add(at, "unknown value %.80q; %s", value, spell.Fix(string(value), names))
	return choices[0]
}

func isWord(text, word string) bool { return strings.EqualFold(strings.TrimSpace(text), word) }
