package decide

import (
	"context"
	"net/http"
	"net/netip"

	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
)

// Client describes whom a stage is about.
type Client struct {
	Context context.Context
	Rules   *rules.Set
	// Addr is the zero value for a client without an address.
	Addr     netip.Addr
	Identity rules.Identity
	// Endpoint serves the limits that name none.
	Endpoint *rules.Endpoint
	// Cost, if not zero, overrides every policy's, and Costs that of the policies named.
	Cost  int64
	Costs map[string]int64
	// HTTP is only handed on to the application's functions. It may be nil.
	HTTP *http.Request

	overrides []*overrides.Override

	Mode Mode
	// Identified says that authentication is over, whatever it found.
	Identified bool
	// ExemptAddr skips every policy, and ExemptIdentity those after authentication.
	ExemptAddr, ExemptIdentity bool
}

// Mode is who asks, which decides who waits and what a receipt keeps.
type Mode uint8

// The modes.
const (
	InMiddleware Mode = iota // waits as the policies say
	Taking                   // never waits
	Waiting                  // waits for any policy, until the context ends
	Replaying                // never waits, and ends each request before the next
)

// Lookup returns the value of a header, query or param part, or "". It is no
// field of Client, which would move its closure to the heap. It may be nil.
type Lookup func(b rules.Binding, part key.Part) string

// EndpointOf returns the endpoint at which a binding counts.
func (c *Client) EndpointOf(b *rules.Binding) *rules.Endpoint {
	if b.Endpoint != nil {
		return b.Endpoint
	}
	return c.Endpoint
}

// Value returns the text of a part that has one, or "" if the client lacks it.
func (c *Client) Value(b *rules.Binding, part key.Part, lookup Lookup) string {
	switch {
	case part.Kind == key.Identity:
		return c.Identity.ID
	case part.Kind == key.Attr:
		return c.Identity.Attrs[part.Name]
	case lookup == nil:
		return ""
	default:
		return lookup(*b, part)
	}
}

// request is the client as the application's functions see it.
func (c *Client) request(b *rules.Binding) rules.Request {
	return rules.Request{Context: c.Context, HTTP: c.HTTP, IP: c.Addr, Identity: c.Identity, Endpoint: c.EndpointOf(b).Label}
}
