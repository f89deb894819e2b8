package core

import (
	"context"
	"net/netip"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/operating/operate"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
)

// Override is an operator's change to how one client is limited. It lives in the
// store, reaches every server within two seconds, and expires by itself.
type Override struct {
	// Kind is "block", "override" or "grant". The verb sets it.
	Kind string
	// One of IP, Identity and Attr, as in "org=acme", names the client. A single
	// IPv6 address stands for its network. A policy with the key global takes none.
	IP       netip.Prefix
	Identity string
	Attr     string
	// Policy is the one that an override or a grant changes.
	Policy string
	// Rate is an override's: a rate, a number of concurrent requests, or "off".
	Rate string
	// Units is a grant's size. One that is repeated with the same ID counts once.
	Units int64
	ID    string
	// Interval is that of a grant's window. The verb sets it.
	Interval time.Duration
	// Plan and Anchor are the client's, for a grant whose window the store does not show.
	Plan   string
	Anchor time.Time
	// For is how long a block or an override lasts, up to 366 days.
	For time.Duration
	// Since and Until are set by the verb.
	Since, Until time.Time
	// Reason and By are for other operators and the log. No client sees them.
	Reason, By string
}

// Block answers a client's requests with a 429, except on routes that are off. It
// refuses a range that covers a trusted proxy, or nearly everyone.
func (e *Engine) Block(ctx context.Context, o Override) (Override, error) {
	stored, err := operate.Block(ctx, e.inner(), overrides.Override(o))
	return Override(stored), err
}

// Override gives a client another rate under a policy, and keeps what it has used.
func (e *Engine) Override(ctx context.Context, o Override) (Override, error) {
	stored, err := operate.Override(ctx, e.inner(), overrides.Override(o))
	return Override(stored), err
}

// Grant adds units to a client's current fixed window.
func (e *Engine) Grant(ctx context.Context, o Override) (Override, error) {
	stored, err := operate.Grant(ctx, e.inner(), overrides.Override(o))
	return Override(stored), err
}

// Lift ends the overrides of exactly this client, or those with the Kind, Policy
// and ID that are set, and returns them. Finding none is an error.
func (e *Engine) Lift(ctx context.Context, o Override) ([]Override, error) {
	return publicOverrides(operate.Lift(ctx, e.inner(), overrides.Override(o)))
}

// Overrides returns all that are in force, the newest first.
func (e *Engine) Overrides(ctx context.Context) ([]Override, error) {
	return publicOverrides(operate.List(ctx, e.inner()))
}

func publicOverrides(found []*overrides.Override, err error) (all []Override, _ error) {
	for _, o := range found {
		all = append(all, Override(*o))
	}
	return all, err
}
