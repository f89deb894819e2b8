package header

import (
	"net/http"
	"unsafe"
)

// values is room for the header values of one stage. A header's lines and each line's
// text would be an allocation each, and cost more than the decision. Here they are one.
type values struct {
	lines []string
	text  []byte
}

// newValues allocates the least that usually does, as a request's time follows the
// bytes that it allocates. What does not fit is allocated by itself.
func newValues(manyHeaders, manyPolicies bool) values {
	switch {
	case manyHeaders:
		room := new(struct {
			lines [5]string
			text  [48]byte
		})
		return values{room.lines[:], room.text[:]}
	case manyPolicies:
		room := new(struct {
			lines [2]string
			text  [96]byte
		})
		return values{room.lines[:], room.text[:]}
	default:
		room := new(struct {
			lines [2]string
			text  [48]byte
		})
		return values{room.lines[:], room.text[:]}
	}
}

// draft returns the free room as an empty slice, to build the next value in.
func (v *values) draft() []byte { return v.text[:0] }

// keep returns as a string what was appended to the latest draft. That is safe, as the
// room moves on past it, and so none of its bytes is written again.
func (v *values) keep(draft []byte) string {
	v.text = draft[len(draft):]
	return unsafe.String(unsafe.SliceData(draft), len(draft))
}

// set sets a header, unless the value is empty.
func (v *values) set(h http.Header, name, value string) {
	if value == "" {
		return
	}
	if len(v.lines) == 0 {
		v.lines = make([]string, 2)
	}
	v.lines[0] = value
	h[name] = v.lines[:1:1]
	v.lines = v.lines[1:]
}
