// Package httpadapter is package adapter for a framework that runs on net/http. It
// sets the quota headers, sends rejections, and watches for a handler's status. An
// application does not need it.
package httpadapter

import (
	"net/http"
	"net/netip"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/adapter/internal/header"
	"github.com/ratelimit/ratelimit/core/internal/deciding/httpmessage"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
)

// Pass wraps an [adapter.Pass] for an HTTP request, and adds the quota headers. The zero
// value is ready for Begin, and belongs on the middleware's stack.
type Pass struct {
	// Request is the one to go on with: it may carry state for later stages. An adapter may
	// replace it by a copy of its own.
	Request *http.Request
	// Ending, if not nil, has to be told how the request ends.
	Ending *adapter.Ending

	pass     adapter.Pass
	original *http.Request
}

// Begin charges the stage's policies. If they admit the request, it sets the quota
// headers. exchange may be nil. An error is a bug, for the framework to answer with a 500.
func (p *Pass) Begin(s *adapter.Stage, w http.ResponseWriter, r *http.Request, exchange adapter.Exchange, rt *adapter.Route) error {
	p.original = r
	p.Request = r
	err := p.pass.Begin(s, httpmessage.Of(r), exchange, rt)
	if err != nil || p.Rejected() {
		p.Request = p.Current()
		return err
	}
	header.Admit(w.Header(), opaque.Result(&p.pass.Decision))
	next, ending := p.pass.Admit()
	p.Request = next.HTTP()
	p.Ending = ending
	if ending != nil {
		ending.OverHTTP(r.Header, w.Header())
	}
	return nil
}

// Current returns the request as the identity function has to get it: one that waits has its body read ahead.
func (p *Pass) Current() *http.Request { return p.pass.Message().HTTP() }

// Rejected reports whether Decision is to be sent in place of running the handler.
func (p *Pass) Rejected() bool { return p.pass.Rejected() }

// Decision returns the answer of this stage, after those of the earlier ones.
func (p *Pass) Decision() core.Decision { return p.pass.Decision }

// Leave has to be called when the middleware returns or panics. Defer it before Begin.
func (p *Pass) Leave() {
	if p.Request != p.original {
		copyBack(p.original, p.Request)
	}
	p.pass.Leave()
}

// copyBack shows a request what was done to a copy of it, so that outer middleware
// sees the pattern and the form, and the server deletes the form's temporary
// files. It writes only what has changed, as the handler would have.
func copyBack(original, copied *http.Request) {
	if copied.Pattern != original.Pattern {
		original.Pattern = copied.Pattern
	}
	if original.Form == nil && copied.Form != nil {
		original.Form = copied.Form
		original.PostForm = copied.PostForm
	}
	if copied.MultipartForm != original.MultipartForm {
		original.MultipartForm = copied.MultipartForm
	}
}

// ClientIP returns the address that the engine counts the request under, or the
// zero value if it has none.
func ClientIP(engine *core.Engine, r *http.Request) netip.Addr {
	return adapter.ClientIP(engine, httpmessage.Of(r))
}
