// Package overrides keeps an engine's copy of the blocks, overrides and grants that
// operators have put in the store, and changes them there.
package overrides

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// The kinds.
const (
	Block = "block"
	Rate  = "override"
	Grant = "grant"
)

// Override is core.Override, which documents it. Its JSON is the stored format.
type Override struct {
	Kind     string        `json:"kind"`
	IP       netip.Prefix  `json:"ip,omitzero"`
	Identity string        `json:"identity,omitempty"`
	Attr     string        `json:"attr,omitempty"`
	Policy   string        `json:"policy,omitempty"`
	Rate     string        `json:"rate,omitempty"`
	Units    int64         `json:"units,omitempty"`
	ID       string        `json:"id,omitempty"`
	Interval time.Duration `json:"interval,omitempty"`
	Plan     string        `json:"-"`
	Anchor   time.Time     `json:"-"`
	For      time.Duration `json:"-"`
	Since    time.Time     `json:"since"`
	Until    time.Time     `json:"until"`
	Reason   string        `json:"reason,omitempty"`
	By       string        `json:"by,omitempty"`
}

// Target is whom an override is about. One part is set, or for everyone none.
type Target struct {
	IP              netip.Prefix
	Identity        string
	Attr, AttrValue string
}

// Target returns whom the override is about.
func (o *Override) Target() Target {
	name, value, _ := strings.Cut(o.Attr, "=")
	return Target{o.IP, o.Identity, name, value}
}

// Client names the target in words.
func (o *Override) Client() string {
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

// What says in words what the override does.
func (o *Override) What() string {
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

func (o *Override) name() name { return name{o.Target(), o.Kind, o.Policy, o.ID} }

// Lifted returns the line that ends the override.
func (o *Override) Lifted() Override {
	return Override{Kind: o.Kind, IP: o.IP, Identity: o.Identity, Attr: o.Attr, Policy: o.Policy, ID: o.ID}
}
