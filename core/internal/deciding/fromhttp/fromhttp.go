// Package fromhttp reads out of an HTTP request what the engine needs to know of
// a client.
package fromhttp

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/route"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// Value returns the value of a host, header or query part, or "".
func Value(r *http.Request, part key.Part) string {
	switch {
	case r == nil:
		return ""
	case part.Kind == key.Host:
		return strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	case part.Kind == key.Header && part.Name == "Host": // the server moves it out of the header map
		return strings.ToLower(r.Host)
	case part.Kind == key.Header:
		return r.Header.Get(part.Name)
	case part.Kind == key.Query:
		return queryValue(r.URL.RawQuery, part.Name)
	default:
		return ""
	}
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

// ValueByPath is Value that also reads a path parameter, as one has to in front
// of the router. prefix is what was stripped from the path.
func ValueByPath(r *http.Request, prefix string, e *rules.Endpoint, part key.Part) string {
	if part.Kind != key.Param {
		return Value(r, part)
	}
	for _, prefix := range [...]string{prefix, ""} {
		for _, path := range route.Spellings(nil, prefix, r.URL) {
			if value := e.Pattern.Value(part.Name, path); value != "" {
				return value
			}
		}
	}
	return ""
}

// Lookup is Value for a request whose route is not known.
func Lookup(r *http.Request) decide.Lookup {
	return func(_ rules.Binding, part key.Part) string { return Value(r, part) }
}
