package spell

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Typed reads a name as a person has typed or pasted it. Space around it is a slip, unless
// the name is in double quotes.
func Typed(text string) string {
	text = strings.TrimSpace(text)
	if unquoted, err := strconv.Unquote(text); err == nil && text[0] == '"' {
		return unquoted
	}
	return text
}

// AsTyped returns the text that Typed reads as this name, and that fits one line of a form.
func AsTyped(name string) string {
	if Typed(name) != name || Printable(name) != name {
		return strconv.Quote(name)
	}
	return name
}

// Duration writes a length of time in its two largest units, as in "30 d 16 h".
func Duration(d time.Duration) string {
	units := []struct {
		size time.Duration
		name string
	}{{24 * time.Hour, "d"}, {time.Hour, "h"}, {time.Minute, "min"}, {time.Second, "s"}}

	d = max(d.Round(time.Second), 0)
	for len(units) > 1 && d < units[0].size {
		units = units[1:]
	}
	text := fmt.Sprintf("%d %s", d/units[0].size, units[0].name)
	if rest := d % units[0].size; len(units) > 1 && rest >= units[1].size {
		text += fmt.Sprintf(" %d %s", rest/units[1].size, units[1].name)
	}
	return text
}
