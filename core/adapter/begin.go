package adapter

import (
	"fmt"
	"log/slog"
	"net/http"

	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/fromhttp"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/store"
)

// Begin charges the stage's policies and fills in an empty Pass. If they admit
// the request, it sets the quota headers. An error is a bug, for the framework to
// answer with a 500.
func (s *Stage) Begin(p *Pass, w http.ResponseWriter, r *http.Request, rt *Route) error {
	at := arrival{stage: s, r: r, header: w.Header(), exchange: rt.Exchange}
	outer := carrierOf(r.Context())
	p.Request, p.engine = r, s.engine
	if state := at.find(outer); state.resume(&at, &p.progress) {
		p.state = state
	} else {
		p.client.Rules = s.engine.Rules()
	}
	p.client.Context, p.client.HTTP = r.Context(), r
	from := p.decision.Len()

	err := s.charge(p, rt)
	if err != nil {
		s.engine.Log().Seldom(slog.LevelError, "", "a request failed", slog.Any("error", err))
		p.abandon(&at, outer, http.StatusInternalServerError)
		return err
	}
	if j := s.engine.Journal(); j != nil && p.decision.Allows() {
		decide.NoteAdmitted(j, &p.client, &p.decision, from)
	} else if j != nil {
		decide.NoteRejected(j, &p.client, &p.decision, from, rt.limits(p.client.Rules, r).Endpoint.Label)
	}
	if !p.decision.Allows() {
		p.abandon(&at, outer, p.Decision().Status())
		complete(&p.decision, outer, s.engine)
		return nil
	}
	p.admit(&at, outer, from)
	return nil
}

// charge runs what is the stage's to run.
func (s *Stage) charge(p *Pass, rt *Route) error {
	c := &p.client
	if s.kind == limit {
		list, err := s.limits.Under(c.Rules)
		if err != nil {
			return err
		}
		if c.Endpoint = s.limits.Site; len(list) > 0 {
			if routed := rt.routed(c.Rules, c.HTTP); routed != nil {
				if c.Endpoint = routed.Endpoint; rt.takesAny() {
					c.Endpoint = routed.Endpoint.AllMethods
				}
			}
		}
		return p.decide(s.engine, list, rt)
	}

	first := p.limits == nil
	if first || s.kind == beforeAuth {
		if p.limits = c.Rules.Unmatched; c.Rules.NeedsRoute || s.engine.Observed() {
			p.limits = rt.limits(c.Rules, c.HTTP)
		}
	}
	if c.Endpoint = p.limits.Endpoint; s.kind == beforeAuth {
		return p.decide(s.engine, s.beforeAuth(p), rt)
	}
	if first {
		if err := p.decide(s.engine, p.limits.Before, rt); err != nil || !p.decision.Allows() {
			return err
		}
	}
	return s.afterAuth(p, rt)
}

// beforeAuth returns the limits of the first stage.
func (s *Stage) beforeAuth(p *Pass) []rules.Binding {
	switch limits := p.limits; {
	case len(limits.After) == 0 || p.client.Identified:
		return limits.All
	case s.engine.Mounts().AfterAuth.Load():
		p.awaited = limits
		return limits.UntilAuth
	default:
		logEach(s.engine, slog.LevelWarn, limits.After,
			"no after-auth middleware is mounted, so this policy counts by address; mount one behind your authentication")
		return limits.All
	}
}

func (s *Stage) afterAuth(p *Pass, rt *Route) error {
	c := &p.client
	if err := decide.Protect(func() error { c.Identity = rules.Identity(rt.Identity()); return nil }); err != nil {
		return fmt.Errorf("ratelimit: the identity function: %w", err)
	}
	c.Identified, c.ExemptIdentity = true, c.Rules.ExemptIdentities[c.Identity.ID]

	// The first stage may have stood in front of a router that now names the route.
	list := p.limits.After
	if p.limits == c.Rules.Unmatched && len(list) > 0 {
		if routed := rt.routed(c.Rules, c.HTTP); routed != nil && len(routed.All) > 0 && routed.All[0].Rule == nil {
			c.Endpoint, list = routed.Endpoint, routed.After
		}
	}
	if c.Identity.ID == "" {
		warnOfEmptyID(s.engine, c, list)
	}
	if p.state.request != nil {
		receipts, _ := p.state.open(true)
		for _, receipt := range receipts {
			receipt.Withdraw(list, &p.decision)
		}
	} else if s.engine.Mounts().BeforeAuth.Load() {
		s.engine.Log().Once(slog.LevelInfo, "", "the after-auth middleware got a request that the first had not seen, and does both stages; "+
			"if the first is in front of it, let each middleware in between derive its context from the request's")
	}
	return p.decide(s.engine, list, rt)
}

// decide takes a list to the engine.
func (p *progress) decide(e *decide.Engine, list []rules.Binding, rt *Route) error {
	c := &p.client
	screened := (len(list) > 0 || p.limits != nil && !p.limits.Off) && e.Overrides().Any()
	if !p.addressed && (len(list) > 0 || screened) {
		if err := fromhttp.Address(c, e.Log()); err != nil {
			return err
		}
		p.addressed = true
	}
	if screened && e.Screen(store.Take, c, &p.decision) {
		return nil
	}
	lookup := func(b rules.Binding, part key.Part) string { return rt.value(c.HTTP, c.EndpointOf(&b), b.Rule, part) }
	return e.Decide(store.Take, c, list, lookup, &p.decision)
}

// warnOfEmptyID tells a visitor who is anonymous from one who seems to have logged in.
func warnOfEmptyID(e *decide.Engine, c *decide.Client, list []rules.Binding) {
	const fix = `an id that is not a string reads as "" through c.GetString or a type assertion, so convert it, as with fmt.Sprint`
	level, message := slog.LevelWarn, "the identity function gave an empty ID, so this policy counts the request by address; if that was no anonymous visitor, "+fix
	if c.Identity.Plan != "" || len(c.Identity.Attrs) > 0 || len(c.HTTP.Header["Authorization"]) > 0 {
		level, message = slog.LevelError, "the identity function gave an empty ID for a request with credentials, so this policy counts users by address; "+fix
	}
	for i := range list {
		if p := list[i].Policy; p.KeyedBy(key.Identity) {
			e.Log().Once(level, p.Name, message)
		}
	}
}

func logEach(e *decide.Engine, level slog.Level, list []rules.Binding, message string) {
	for i := range list {
		e.Log().Once(level, list[i].Policy.Name, message)
	}
}
