package core

import (
	"errors"

	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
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
func (m Mistake) String() string { return rules.Mistake(m).String() }

// Mistakes is the error of a configuration that cannot work. It lists them all.
type Mistakes []Mistake

// Error returns one line per mistake.
func (ms Mistakes) Error() string {
	all := make(rules.Mistakes, len(ms))
	for i, m := range ms {
		all[i] = rules.Mistake(m)
	}
	return all.Error()
}

func publicMistakes(found rules.Mistakes) (ms Mistakes) {
	for _, m := range found {
		ms = append(ms, Mistake(m))
	}
	return ms
}

func publicError(err error) error {
	if found, ok := errors.AsType[rules.Mistakes](err); ok {
		return publicMistakes(found)
	}
	return err
}
