package core

import (
	"log/slog"
	"net/http"

	"github.com/ratelimit/ratelimit/core/internal/route"
	"github.com/ratelimit/ratelimit/core/store"
)

type stageKind uint8

const (
	beforeAuth stageKind = iota
	afterAuth
	limit
)

// Stage is one middleware's part in the request flow. An adapter gets one from
// the engine when it is mounted, and calls Begin for each request.
type Stage struct {
	engine *Engine
	kind   stageKind

	limits []string
	// site stands in for a Limit's endpoint where the router names none.
	site *endpoint
}

// Route is what an adapter knows of a request. Begin calls the functions only if
// it needs them, and keeps none.
type Route struct {
	// Pattern returns the router's path pattern, such as "/users/:id", or "".
	Pattern func() string
	// Param returns a decoded path parameter. It may be nil.
	Param func(name string) string
	// Prefix returns what was stripped from the URL's path. It may be nil.
	Prefix func() string
	// Identity is called by the after-auth stage.
	Identity func() Identity
	// Exchange is for a framework that can send a request through a middleware
	// twice: the address of something that is the request's own while it runs.
	Exchange uintptr
}

func (rt *Route) param(name string) string {
	if rt.Param == nil {
		return ""
	}
	return rt.Param(name)
}

func (rt *Route) prefix() string {
	if rt.Prefix == nil {
		return ""
	}
	return rt.Prefix()
}

// Pass is a stage's answer.
type Pass struct {
	// Request is the one to go on with: it may carry state for later stages.
	Request *http.Request
	// Rejection, if not nil, is to be sent in place of running the handler.
	Rejection *Decision
	// Ending, if not nil, has to be told how the request ends.
	Ending *Ending

	seat *seat
}

// Remount says that the stage is mounted in a further place, so that a request
// may pass it twice. An adapter that cannot tell sets Route.Exchange instead.
func (s *Stage) Remount() { s.engine.keepState.Store(true) }

// Begin charges the stage's policies. If they admit the request, it sets the
// quota headers. An error is a bug, for the framework to answer with a 500.
func (s *Stage) Begin(w http.ResponseWriter, r *http.Request, rt *Route) (Pass, error) {
	e := s.engine
	v := e.visitOf(r.Context())
	if v != nil && v.enter(s, r) {
		return v.run(s, w, r, rt, true)
	}

	rules := e.rules.Load()
	var p *plan
	if s.kind != limit {
		p = rules.planFor(r, rt)
	}
	seat := e.seats.seatOf(rt.Exchange)
	if v == nil && !e.keepState.Load() && !p.stateful && (rt.Exchange == 0 || seat.exchange.Load() == 0) {
		var f flow
		f.engine, f.rules, f.plan = e, rules, p
		pass, err := f.run(s, w, r, rt)
		if rt.Exchange != 0 {
			f.sitDown(s, seat, rt.Exchange, &pass)
		}
		return pass, err
	}
	v = newVisit(s, rules, p, r)
	if rt.Exchange != 0 {
		v.flow.resume(seat, rt.Exchange)
	}
	pass, err := v.run(s, w, &v.request, rt, false)
	v.shareUploads(r, &pass)
	return pass, err
}

// run is Begin for a request whose flow is ready.
func (f *flow) run(s *Stage, w http.ResponseWriter, r *http.Request, rt *Route) (Pass, error) {
	f.http, f.ctx = r, r.Context()
	var err error
	switch s.kind {
	case beforeAuth:
		err = f.beforeAuth(rt)
	case afterAuth:
		err = f.afterAuth(rt)
	case limit:
		err = f.limit(s, rt)
	}
	switch {
	case err != nil:
		f.engine.log.seldom(slog.LevelError, "bug", "", "ratelimit: a request failed", slog.Any("error", err))
		f.ending.end(http.StatusInternalServerError)
		return Pass{Request: r}, err
	case !f.decision.allows():
		rejection := f.decision
		f.decision = rejection.earlierStages()
		f.ending.end(rejection.Status())
		return Pass{Request: r, Rejection: &rejection}, nil
	}
	if f.decision.len() > 0 && f.rules.config.Headers != HeadersNone {
		f.decision.setQuotaHeaders(w.Header(), f.visit.takeHeaderSpace())
	}
	return Pass{Request: r, Ending: f.ending}, nil
}

func (f *flow) beforeAuth(rt *Route) error {
	f.endpoint, f.passedFirst = f.plan.endpoint, true
	switch {
	case len(f.plan.after) == 0 || f.identified:
		return f.charge(store.Take, f.plan.all, rt)
	case !f.engine.hasAfterAuth.Load():
		f.engine.logEach(f.plan.after, "unmounted",
			"ratelimit: no after-auth middleware is mounted, so this policy counts by address; mount one behind your authentication")
		return f.charge(store.Take, f.plan.all, rt)
	default:
		return f.chargeUntilAuth(rt)
	}
}

func (f *flow) afterAuth(rt *Route) error {
	f.endpoint = f.plan.endpoint
	if !f.passedFirst {
		f.passedFirst = true
		if err := f.charge(store.Take, f.plan.before, rt); err != nil || !f.decision.allows() {
			return err
		}
	}
	f.identity, f.identified = rt.Identity(), true
	f.exemptIdentity = f.rules.exemptIdentities[f.identity.ID]
	f.reachedAuth()
	// The first stage may have stood in front of a router that now names the route.
	list := f.plan.after
	if f.plan == f.rules.unmatched && len(list) > 0 && rt.prefix() == "" {
		if p := f.rules.planByPattern(route.MethodOf(f.http.Method), rt.Pattern()); p != nil && len(p.all) > 0 && p.all[0].rule == nil {
			f.endpoint, list = p.endpoint, p.after
		}
	}
	return f.charge(store.Take, list, rt)
}

func (f *flow) limit(s *Stage, rt *Route) error {
	list, err := f.rules.limitList(s)
	if err != nil {
		return err
	}
	f.endpoint = s.site
	if p := f.rules.planByPattern(route.MethodOf(f.http.Method), rt.Pattern()); p != nil && rt.prefix() == "" {
		f.endpoint = p.endpoint
	}
	return f.charge(store.Take, list, rt)
}
