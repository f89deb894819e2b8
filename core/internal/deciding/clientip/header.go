package clientip

import "strings"

// maxHop is the longest list element that is read. One of Forwarded can hold a
// host name and two addresses.
const maxHop = 1024

// unusable stands for an element that names no address.
const unusable = "unknown"

// lastHop splits the last element off a header line and returns the address in
// it, or "" if the element is empty.
func lastHop(line string, rfc7239 bool) (rest, hop string) {
	rest, hop = cutLast(line, ',', rfc7239)
	if !rfc7239 || hop == "" {
		return rest, hop
	}
	for pairs := hop; pairs != ""; {
		var pair string
		pairs, pair = cutLast(pairs, ';', true)
		if name, value, _ := strings.Cut(pair, "="); strings.EqualFold(name, "for") {
			value = strings.Trim(value, `"`)
			if value != "" {
				return rest, value
			}
		}
	}
	return rest, unusable
}

// cutLast splits text at its last separator. It reads from the right, where our
// own proxies wrote, so a quote that the client left open cannot swallow them.
func cutLast(text string, separator byte, quotes bool) (rest, last string) {
	quoted := false
	for i := len(text) - 1; i >= 0; i-- {
		switch {
		case len(text)-i > maxHop:
			return "", unusable
		case text[i] == separator && !quoted:
			return text[:i], strings.TrimSpace(text[i+1:])
		case text[i] == '"' && quotes:
			// Going left, a quote after a backslash is text inside a string.
			quoted = !quoted || i > 0 && text[i-1] == '\\'
		}
	}
	return "", strings.TrimSpace(text)
}
