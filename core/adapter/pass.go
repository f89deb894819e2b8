package adapter

import (
	"log/slog"
	"net/http"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
)

// Pass is one request's way through one middleware. The zero value is ready for
// Begin, and belongs on the middleware's stack.
type Pass struct {
	// Decision is the answer of this stage, after those of the earlier ones.
	Decision core.Decision

	stage    *Stage
	exchange Exchange
	req      decide.Request
	hasAddr  bool
	// policies are those of the route, once a first or second stage has found them.
	policies *rules.RoutePolicies
	// awaitsAuth says that this first stage has left policies to the second.
	awaitsAuth bool

	// inContext is the innermost state that the request came with, or nil.
	inContext *state
	// state is this request's own, or nil. If entered, visit is this middleware's there.
	state   *state
	entered bool
	visit   int
	// brief stands in for state, or is nil.
	brief *briefState
	// continues says that an earlier middleware has admitted the request.
	continues bool
}

func (p *Pass) result() *decide.Result { return opaque.Result(&p.Decision) }

// Begin charges the stage's policies, and sets Decision. exchange may be nil. An
// error is a bug, for the transport to answer as it would a 500.
func (p *Pass) Begin(s *Stage, m api.Message, exchange Exchange, rt *Route) error {
	p.stage = s
	p.exchange = exchange
	p.req.Message = m
	p.req.Context = m.Context()
	p.req.Caller = decide.Caller{Patience: decide.AsPolicySays, ReportsStatus: true}

	p.inContext = stateIn(p.req.Context)
	if found := p.inContext.of(s.engine); found != nil && found.resume(p, rt) {
		p.state = found
		p.continues = true
	} else {
		p.req.Rules = s.engine.Rules()
	}

	if err := p.charge(rt); err != nil {
		s.engine.Log.Seldom(slog.LevelError, "", "a request failed", slog.Any("error", err))
		p.abandon(http.StatusInternalServerError)
		return err
	}
	p.Decision.Outcome = p.result().Outcome()
	if p.Rejected() {
		p.abandon(p.Decision.Status())
		addEarlier(p.result(), p.inContext, s.engine)
		p.Decision.RetryAfter = p.result().RetryAfter()
	}
	return nil
}

// Message returns the request's. Once it has waited, that may be another than Begin was given.
func (p *Pass) Message() api.Message { return p.req.Message }

// Rejected reports whether Decision is to be sent in place of running the handler.
func (p *Pass) Rejected() bool { return !p.result().Allows() }

// abandon gives back what a request owes only if its handler runs.
func (p *Pass) abandon(status int) {
	ctx, receipt := p.req.Context, p.result().Receipt
	if receipt == nil && p.inContext == nil {
		return
	}
	defer receipt.Release(decide.AllHeld)
	receipt.RefundByStatus(ctx, status)
	receipt.RefundEstimates(ctx)

	// Earlier middlewares see the status for themselves, but not that no handler has run.
	refunded := receipt != nil
	for s := range p.inContext.perEngine() {
		if s.awaitsHandler(p.stage, p.req.Message) {
			for _, earlier := range s.appendReceipts(nil) {
				earlier.RefundEstimates(ctx)
			}
			refunded = refunded || s == p.state
		}
	}
	if refunded {
		p.result().EstimatesRefunded()
	}
}

// Admit sends a request that was not rejected on its way. It returns the message to
// go on with, which carries the request's state if anything later can need that. The
// Ending, if it is not nil, has to be told how the request ends.
func (p *Pass) Admit() (api.Message, *Ending) {
	next := p.req.Message
	mayComeAgain := p.exchange != nil
	switch {
	case p.state != nil:
	case p.needsState() || mayComeAgain && !p.fitsBriefState():
		p.state = newState(next, p.inContext, p.stage.engine, p.req.Rules)
		next = p.state.message
	case mayComeAgain:
		p.brief = newBriefState(p)
		next = p.brief.message()
	}
	if p.state != nil {
		p.visit = p.state.enter(p)
		p.entered = true
	}
	return next, p.ending()
}

// needsState reports whether another stage or the handler can need the request's state. It costs a
// copy of the request, which a service with one middleware is mostly spared.
func (p *Pass) needsState() bool {
	e := p.stage.engine
	anotherStageMayFollow := p.stage.chain.Count.Load() > 1
	handlerMaySettle := p.result().Receipt.HasEstimates() || p.req.Rules.Unlimited
	// Overage reads such a policy, and so does a later rejection, for its wait.
	atLimit := p.result().AtLimit()
	// A sub-request's handler must not find the state of the request that sent it.
	hidesAnother := p.inContext.of(e) != nil
	return anotherStageMayFollow || handlerMaySettle || atLimit || hidesAnother
}

func (p *Pass) ending() *Ending {
	receipt := p.result().Receipt
	hasNets := p.awaitsAuth && len(p.policies.SafetyNets) > 0
	if receipt == nil && !hasNets {
		return nil
	}
	ending := &Ending{ctx: p.req.Context, receipt: receipt, needsStatus: hasNets || receipt.NeedsStatus()}
	ending.slotHolders.Store(1) // the handler
	if hasNets {
		ending.nets = &safetyNets{state: p.state, req: p.req, bindings: p.policies.SafetyNets}
	}
	return ending
}

// Leave has to be called when the middleware returns or panics. Defer it before Begin, which
// runs the application's code too.
func (p *Pass) Leave() {
	p.req.Leave()
	if p.stage.engine.Observer.Request != nil {
		p.tellOutcome()
	}
	if p.brief != nil {
		p.brief.leave()
	}
	if !p.entered {
		return
	}
	p.state.leave(p.visit)
	if p.awaitsAuth && len(p.policies.SafetyNets) == 0 && !p.state.reachedAuth.Load() {
		logEach(p.stage.engine, slog.LevelInfo, p.policies.After, "a request ended without reaching the after-auth middleware, so this policy skipped it; "+
			"unless its route is public or its authentication failed, mount the middleware on the route")
	}
}
