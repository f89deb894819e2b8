package decide

import (
	"context"
	"net/netip"
	"time"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/budget"
	"github.com/ratelimit/ratelimit/core/internal/deciding/message"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
)

// Request is what a stage is asked about.
type Request struct {
	Context context.Context
	// Rules are those in force when the request began.
	Rules *rules.Set
	Client
	Caller

	// Message supplies header, query and host keys. It is nil for a subject without a request.
	Message api.Message
	// Params supplies param keys; see ReadParams.
	Params []Param
	// Endpoint serves the bindings that name none.
	Endpoint *rules.Endpoint
	// Route names the request's route in events.
	Route string

	// Cost, if not zero, replaces every policy's, and Costs that of the policies named.
	Cost  int64
	Costs map[string]int64

	// Waited is how long earlier stages have held the request.
	Waited time.Duration

	// Described says that this is no real request, so that a missing part of a key is no mistake.
	Described bool

	overrides []*api.Override
	// bodyMemory is reserved for a body that has been read ahead, or is nil.
	bodyMemory *budget.Reservation
}

// Client is who sends a request.
type Client struct {
	// Addr is the zero value for a client without an address.
	Addr     netip.Addr
	Identity api.Identity
	// Identified says that authentication is over, whatever it found.
	Identified bool
	// ExemptAddr skips every policy, and ExemptIdentity those after authentication.
	ExemptAddr, ExemptIdentity bool
}

// Caller is all that differs between a middleware, Take, Wait, Peek and a replay.
type Caller struct {
	// Peek asks for the answer, and changes nothing.
	Peek     bool
	Patience Patience
	// ReportsStatus says that a handler runs next. Until its status is known, a charge
	// under countStatus is open.
	ReportsStatus bool
	// MayCancel says that any charge may be given back, so the receipt has them all.
	MayCancel bool
}

// Patience is how long a request may wait for room.
type Patience uint8

// The lengths of patience.
const (
	NoWaiting     Patience = iota
	AsPolicySays           // for as long as each policy's wait
	UntilDeadline          // for any policy, until the context ends
)

// ReadAddress sets the client's address from the message. Only the application's
// ClientIP can fail.
func (req *Request) ReadAddress(log *logbook.Log) (err error) {
	req.Addr, req.ExemptAddr, err = message.Address(req.Message, req.Rules, log)
	return err
}

// Identify notes whom authentication has found.
func (req *Request) Identify(id api.Identity) {
	req.Identity = id
	req.Identified = true
	req.ExemptIdentity = req.Rules.ExemptIdentities[id.ID]
}

// EndpointOf returns the endpoint at which a binding counts.
func (req *Request) EndpointOf(b *rules.Binding) *rules.Endpoint {
	if b.Endpoint != nil {
		return b.Endpoint
	}
	return req.Endpoint
}

// exemptFrom reports whether the client skips a policy.
func (req *Request) exemptFrom(p *rules.Policy) bool {
	return req.ExemptAddr || req.ExemptIdentity && p.AfterAuth
}

// provisional reports whether a policy is charged by address for want of an
// identity. The charge is withdrawn if authentication follows.
func (req *Request) provisional(p *rules.Policy) bool { return p.AfterAuth && !req.Identified }

// forApplication is the request as the application's functions see it.
func (req *Request) forApplication(b *rules.Binding) api.Request {
	r := api.Request{Context: req.Context, IP: req.Addr, Identity: req.Identity, Endpoint: req.EndpointOf(b).Label}
	if req.Message != nil {
		r.HTTP = req.Message.HTTP()
	}
	return r
}
