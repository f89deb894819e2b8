package header

import (
	"net/http"
	"unsafe"
)

// Space is room for one response's header values and their text, so that they
// cost one allocation between them (TestAllocations). The zero value has none yet.
type Space struct {
	values []string
	text   []byte
	// quota and policy are the values of the two lists, which a later stage rewrites.
	quota, policy *string
}

// reserve allocates, unless that is done. The usual case gets the least, as a
// request's time follows the bytes that it allocates ("Two stages" in examples/bench).
func (s *Space) reserve(manyValues, manyStages bool) {
	switch {
	case s.text != nil:
	case manyValues:
		room := new(struct {
			values [5]string
			text   [48]byte
		})
		s.values, s.text = room.values[:], room.text[:]
	case manyStages:
		room := new(struct {
			values [2]string
			text   [96]byte
		})
		s.values, s.text = room.values[:], room.text[:]
	default:
		room := new(struct {
			values [2]string
			text   [48]byte
		})
		s.values, s.text = room.values[:], room.text[:]
	}
}

// keep returns text as a string. No byte of the space is written twice.
func (s *Space) keep(text []byte) string {
	if len(text) == 0 || len(text) > len(s.text) {
		return string(text)
	}
	kept := unsafe.String(&s.text[0], len(text))
	s.text = s.text[copy(s.text, text):]
	return kept
}

// set sets a header unless the value is empty, and returns where the value is.
func (s *Space) set(h http.Header, name, value string) *string {
	if value == "" {
		return nil
	}
	if len(s.values) == 0 {
		s.values = make([]string, 2)
	}
	line := s.values[:1:1]
	line[0], h[name], s.values = value, line, s.values[1:]
	return &line[0]
}

// replace is set for a header that has these lines, of which own is ours.
func (s *Space) replace(h http.Header, name string, lines []string, own *string, value string) *string {
	if len(lines) == 1 && &lines[0] == own {
		*own = value
		return own
	}
	return s.set(h, name, value)
}
