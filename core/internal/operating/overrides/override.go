// Package overrides keeps an engine's copy of the blocks, overrides and grants that
// operators have put in the store, and changes them there.
package overrides

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"github.com/ratelimit/ratelimit/core/api"
)

// The kinds.
const (
	Block = "block"
	Rate  = "override"
	Grant = "grant"
)

// Target is whom an override is about. One part is set, or for everyone none.
type Target struct {
	IP              netip.Prefix
	Identity        string
	Attr, AttrValue string
}

// TargetOf returns whom an override is about.
func TargetOf(o *api.Override) Target {
	name, value, _ := strings.Cut(o.Attr, "=")
	return Target{o.IP, o.Identity, name, value}
}

// Client names an override's target in words.
func Client(o *api.Override) string {
	switch {
	case o.IP.IsSingleIP():
		return o.IP.Addr().String()
	case o.IP.IsValid():
		return o.IP.String()
	case o.Identity != "":
		return "identity " + o.Identity
	default:
		return cmp.Or(o.Attr, "everyone")
	}
}

// What says in words what an override does.
func What(o *api.Override) string {
	switch o.Kind {
	case Rate:
		return fmt.Sprintf("%s at %s", o.Policy, o.Rate)
	case Grant:
		return fmt.Sprintf("%d more of %s", o.Units, o.Policy)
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

// Lifted returns the line that ends an override.
func Lifted(o *api.Override) api.Override {
	return api.Override{Kind: o.Kind, IP: o.IP, Identity: o.Identity, Attr: o.Attr, Policy: o.Policy, ID: o.ID}
}
