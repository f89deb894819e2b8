package adapter

import (
	"log/slog"
	"net/http"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter/internal/header"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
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

	engine  *decide.Engine
	state   handle
	entered int
	// original is the request that Request is a copy of, or nil.
	original *http.Request
}

// Rejected reports whether Decision is to be sent in place of running the handler.
func (p *Pass) Rejected() bool { return !p.decision.Allows() }

// Decision returns the answer of this stage, after those of the earlier ones.
func (p *Pass) Decision() core.Decision { return core.Decision(p.decision) }

// Leave has to be called when the middleware returns or panics.
func (p *Pass) Leave() {
	if p.state.request == nil {
		return
	}
	if p.original != nil {
		CopyBack(p.original, p.Request)
	}
	cancelled := p.original != nil && p.original.Context().Err() != nil
	if !p.state.leave(p.entered, p.awaited != nil && p.original != nil, cancelled) && p.entered > 0 && p.awaited != nil && len(p.awaited.SafetyNets) == 0 {
		logEach(p.engine, slog.LevelInfo, p.awaited.After, "a request ended without reaching the after-auth middleware, so this policy skipped it; "+
			"unless its route is public or its authentication failed, mount the middleware on the route")
	}
}

// admit sends a request on its way: with its headers, and with its state wherever
// something later can need it.
func (p *Pass) admit(at *arrival, outer *carrier, from int) {
	mounts, receipt, inContext := p.engine.Mounts(), p.decision.Receipt(), outer.stateOf(p.engine)
	stages := mounts.Count.Load()
	header.Admit(at.header, &p.decision, from, &p.space, stages > 1)

	// A handler's Settle and Reject find the state in the context, and so
	// does a later stage without an exchange. There it also has to hide the state
	// of a request that sent this one.
	carry := receipt.HasEstimates() || p.client.Rules.Unlimited || p.decision.Spent() || inContext.request != nil || stages > 1 && stages > mounts.WithExchange.Load()
	isNew := p.state.request == nil
	nets := p.awaited != nil && len(p.awaited.SafetyNets) > 0
	if receipt != nil || nets {
		p.Ending = &Ending{ctx: p.client.Context, receipt: receipt}
	}
	if isNew && !carry && at.exchange == 0 {
		return
	}
	if isNew {
		p.state = newRequest()
	}
	if carry && inContext != p.state {
		p.original, p.Request = at.r, &newCarrier(at.r, outer, p.engine, p.state).http
	}
	if nets {
		p.Ending.nets = &safetyNets{p.engine, p.state, p.client, p.awaited.SafetyNets}
	}
	p.entered = p.state.enter(at, &p.progress, p.Request, isNew, nets || receipt.HasEstimates())
}

// abandon ends a pass whose handler will not run, so that no estimate is owed.
func (p *Pass) abandon(at *arrival, outer *carrier, status int) {
	receipt := p.decision.Receipt()
	defer receipt.Release(decide.All)
	receipt.RefundByStatus(status)
	receipt.RefundEstimates()
	if p.state.refundEstimates(at) || receipt != nil {
		p.decision.WithdrawEstimates()
	}
	for _, c := range outer.latest() {
		if c.engine != p.engine {
			c.state.refundEstimates(at)
		}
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
