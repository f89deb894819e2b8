package api

import (
	"context"
	"net/http"
	"net/netip"
	"time"
)

// Identity is who the application's authentication says that a client is.
type Identity struct {
	// ID names the user or the API key. An empty one counts by address.
	ID string
	// Plan selects among a policy's Plans.
	Plan string
	// Attrs serve "attr:name" keys, for an organisation or a tenant.
	Attrs map[string]string
	// Anchor is when the customer's billing periods began, in the customer's zone.
	Anchor time.Time
}

// Request is what a policy's functions and an own limiter get to see.
type Request struct {
	// Context is that of the request, or of the call of Take.
	Context context.Context
	// HTTP is nil for a Subject without a request.
	HTTP *http.Request
	// IP is the client's address, or the zero value if it has none.
	IP netip.Addr
	// Identity is the zero value before authentication.
	Identity Identity
	// Endpoint is the route, as in "GET /users/{id}".
	Endpoint string
}
