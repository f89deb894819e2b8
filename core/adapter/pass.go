package adapter

import (
	"log/slog"
	"net/http"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/rules"
)

// Pass is one request's way through one middleware. It lives on the
// middleware's stack.
type Pass struct {
	// Request is the one to go on with: it may carry state for later stages.
	Request *http.Request
	// Ending, if not nil, has to be told how the request ends.
	Ending *Ending

	progress
	// awaited has the after-auth policies that a first stage left to the second.
	awaited *rules.RouteLimits

	state *request
	entry int
	// original is the request that Request is a copy of, in carrier.
	original *http.Request
	carrier  *carrier
}

// Rejected reports whether Decision is to be sent in place of running the handler.
func (p *Pass) Rejected() bool { return !p.decision.Allows() }

// Decision returns the answer of this stage, after those of the earlier ones.
func (p *Pass) Decision() core.Decision { return core.Decision(p.decision) }

// Leave has to be called when the middleware returns or panics.
func (p *Pass) Leave() {
	if p.state == nil {
		return
	}
	if p.carrier != nil {
		CopyBack(p.original, &p.carrier.http)
	}
	e := p.state.engine
	if identified := p.state.leave(p.entry); !identified && p.awaited != nil && len(p.awaited.SafetyNets) == 0 {
		logEach(e, slog.LevelInfo, p.awaited.After, "a request ended without reaching the after-auth middleware, so this policy skipped it; "+
			"unless its route is public or its authentication failed, mount the middleware on the route")
	}
}

// abandon ends a pass whose handler will not run.
func (p *Pass) abandon(status int) {
	if receipt := p.decision.Receipt(); receipt != nil {
		defer receipt.Release()
		receipt.RefundByStatus(status)
	}
}

// CopyBack shows a request what was done to a copy of it, so that outer middleware
// sees the pattern and the form, and the server deletes the form's temporary
// files. It writes only what has changed, as the handler would have.
func CopyBack(original, copied *http.Request) {
	if copied.Pattern != original.Pattern {
		original.Pattern = copied.Pattern
	}
	if original.Form == nil && copied.Form != nil {
		original.Form, original.PostForm = copied.Form, copied.PostForm
	}
	if copied.MultipartForm != original.MultipartForm {
		original.MultipartForm = copied.MultipartForm
	}
}
