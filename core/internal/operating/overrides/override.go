// Package overrides keeps an engine's copy of the blocks, overrides and grants that
// operators have put in the store, and changes them there.
package overrides

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

// The kinds.
const (
	Block = "block"
	Rate  = "override"
	Grant = "grant"
)

// Target is whom an override is about. One part is set, or for everyone none.
type Target struct {
	IP       netip.Prefix
	Identity string
	// Attr and AttrValue have several joined by Separator, in the order of the names.
	Attr, AttrValue string
}

// TargetOf returns whom an override is about.
func TargetOf(o *api.Override) Target {
	if len(o.Attrs) == 0 {
		name, value, _ := strings.Cut(o.Attr, "=")
		return Target{o.IP, o.Identity, name, value}
	}
	attrs := AttrsOf(o)
	names := strings.Join(slices.Sorted(maps.Keys(attrs)), Separator)
	return Target{o.IP, o.Identity, names, joinedValues(attrs, names)}
}

// Client names an override's target in words.
func Client(o *api.Override) string {
	switch {
	case o.IP.IsSingleIP():
		return o.IP.Addr().String()
	case o.IP.IsValid():
		return o.IP.String()
	case o.Identity != "":
		return "identity " + spell.AsTyped(o.Identity)
	default:
		return cmp.Or(strings.Join(TypedAttrs(AttrsOf(o)), " and "), "everyone")
	}
}

// What says in words what an override does.
func What(o *api.Override) string {
	switch o.Kind {
	case Rate:
		return fmt.Sprintf("%s at %s", o.Policy, o.Rate)
	case Grant:
		return fmt.Sprintf("%d more of %s (id %s)", o.Units, o.Policy, o.ID)
	default:
		return "blocked"
	}
}

// name is the same for an override and the one that replaces it.
type name struct {
	Target
	kind, policy, id string
}

func nameOf(o *api.Override) name { return name{TargetOf(o), o.Kind, o.Policy, o.ID} }

// Same reports whether two are versions of one override.
func Same(a, b *api.Override) bool { return nameOf(a) == nameOf(b) }

// Lifted returns the line that ends an override.
func Lifted(o *api.Override) api.Override {
	return api.Override{Kind: o.Kind, IP: o.IP, Identity: o.Identity, Attr: o.Attr, Attrs: o.Attrs, Policy: o.Policy, ID: o.ID}
}
