package api

import (
	"net/netip"
	"time"
)

// Override is an operator's change to how one client is limited. It lives in the
// store, reaches every server within two seconds, and expires by itself.
//
// Its JSON is the stored format, which leaves out what only the verbs read.
type Override struct {
	// Kind is "block", "override" or "grant". The verb sets it.
	Kind string `json:"kind"`

	// One of IP, Identity and Attr, as in "org=acme", names the client. A single
	// IPv6 address stands for its network. A policy with the key global takes none.
	IP       netip.Prefix `json:"ip,omitzero"`
	Identity string       `json:"identity,omitempty"`
	Attr     string       `json:"attr,omitempty"`
	// Attrs, in place of Attr, names the clients that have all of these attributes.
	Attrs map[string]string `json:"attrs,omitempty"`

	// Policy is the one that an override or a grant changes.
	Policy string `json:"policy,omitempty"`
	// Rate is an override's: a rate, a number of concurrent requests, or "off".
	Rate string `json:"rate,omitempty"`

	// Units is a grant's size. One that is repeated with the same ID counts once.
	Units int64  `json:"units,omitempty"`
	ID    string `json:"id,omitempty"`
	// Interval is that of a grant's window. The verb sets it.
	Interval time.Duration `json:"interval,omitempty"`
	// Plan and Anchor are the client's, for a grant whose window the store does not show.
	Plan   string    `json:"-"`
	Anchor time.Time `json:"-"`

	// For is how long a block or an override lasts, up to 366 days.
	For time.Duration `json:"-"`
	// Since and Until are set by the verb.
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`

	// Reason and By are for other operators and the log. No client sees them.
	Reason string `json:"reason,omitempty"`
	By     string `json:"by,omitempty"`
}
