package api

import (
	"fmt"
	"strings"
	"unicode"
)

// Mistake is one fault in a configuration.
type Mistake struct {
	// File and Line are set for a configuration that came from a file.
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
	// Path leads to the value, by the file's names: policies, login, rate.
	Path []string `json:"path,omitempty"`
	// Message names the cause and the fix.
	Message string `json:"message"`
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

// Mistakes is the error of a configuration that cannot work. It lists them all.
type Mistakes []Mistake

// Error returns one line per mistake.
func (ms Mistakes) Error() string {
	lines := make([]string, len(ms))
	for i, m := range ms {
		lines[i] = m.String()
	}
	return strings.Join(lines, "\n")
}
