// Package message reads out of a request what the engine needs to know of its
// client: the address, and the values that a key can be made of.
package message

import (
	"net/url"
	"strings"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/route"
)

// Value returns the value of a host, header or query part, or "".
func Value(m api.Message, part key.Part) string {
	switch {
	case part.Kind == key.Host:
		host := (&url.URL{Host: m.Host()}).Hostname()
		return strings.TrimSuffix(strings.ToLower(host), ".")
	case part.Kind == key.Header && part.Name == "Host": // a server moves it out of the headers
		return strings.ToLower(m.Host())
	case part.Kind == key.Header:
		return first(m.Header(part.Name))
	case part.Kind == key.Query:
		return queryValue(m.URL().RawQuery, part.Name)
	default:
		return ""
	}
}

func first(lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return lines[0]
}

// queryValue is URL.Query().Get that decodes only the pairs which can have the name.
func queryValue(query, name string) string {
	for pair := range strings.SplitSeq(query, "&") {
		written, value, _ := strings.Cut(pair, "=")
		if !strings.ContainsAny(pair, "%+;") {
			if written == name {
				return value
			}
		} else if written == name || strings.ContainsAny(written, "%+") {
			if values, _ := url.ParseQuery(pair); values.Has(name) {
				return values.Get(name)
			}
		}
	}
	return ""
}

// PathParam reads a parameter out of a path, as one has to in front of the router.
// prefix is what was stripped from the path.
func PathParam(u *url.URL, prefix string, pattern route.Pattern, name string) string {
	for _, prefix := range [...]string{prefix, ""} {
		for _, path := range route.Spellings(nil, prefix, u) {
			if value := pattern.Value(name, path); value != "" {
				return value
			}
		}
	}
	return ""
}
