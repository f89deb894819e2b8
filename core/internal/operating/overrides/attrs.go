package overrides

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

// This file has the attributes that name a client together.

// Separator joins several names, or several values, in a Target. None of them may have it.
const Separator = "\x00"

// AttrsOf returns all the attributes that an override names.
func AttrsOf(o *api.Override) map[string]string {
	if o.Attr == "" {
		return o.Attrs
	}
	name, value, _ := strings.Cut(o.Attr, "=")
	all := map[string]string{name: value}
	maps.Copy(all, o.Attrs)
	return all
}

// joinedValues returns a client's values for a Target's joined names, as a Target has them.
func joinedValues(attrs map[string]string, names string) string {
	if !strings.Contains(names, Separator) {
		return attrs[names]
	}
	var values []string
	for name := range strings.SplitSeq(names, Separator) {
		values = append(values, attrs[name])
	}
	return strings.Join(values, Separator)
}

// moreSpecificFirst orders joined names: the more attributes, the fewer clients.
func moreSpecificFirst(a, b string) int {
	if order := strings.Count(b, Separator) - strings.Count(a, Separator); order != 0 {
		return order
	}
	return strings.Compare(a, b)
}

// ParseAttrs reads attributes as people type them, each as in "org=acme". It skips empty ones.
func ParseAttrs(typed []string) (attrs map[string]string, err error) {
	for _, text := range typed {
		if strings.TrimSpace(text) == "" {
			continue
		}
		name, value, found := strings.Cut(text, "=")
		name = strings.TrimSpace(name)
		if !found {
			return nil, fmt.Errorf("%.80q is not an attribute; write it as in org=acme", text)
		}
		if _, twice := attrs[name]; twice {
			return nil, fmt.Errorf("the attribute %.80q is given twice, and no client has two; name one at a time", name)
		}
		if attrs == nil {
			attrs = map[string]string{}
		}
		attrs[name] = spell.Typed(value)
	}
	return attrs, nil
}

// TypedAttrs is the reverse of ParseAttrs, in the order of the names.
func TypedAttrs(attrs map[string]string) (typed []string) {
	for _, name := range slices.Sorted(maps.Keys(attrs)) {
		typed = append(typed, name+"="+spell.AsTyped(attrs[name]))
	}
	return typed
}
