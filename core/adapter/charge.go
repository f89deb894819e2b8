package adapter

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/support/protect"
)

// This file says which policies each kind of stage has.

func (p *Pass) charge(rt *Route) error {
	if p.stage.kind == afterAuth && p.policies == nil { // no first stage has run, so this one does its work first
		p.warnOfLostState()
		if err := p.chargeAs(standIn, rt); err != nil || p.Rejected() {
			return err
		}
	}
	return p.chargeAs(p.stage.kind, rt)
}

// chargeAs charges one kind of stage. A request that waits finds its policies anew from time
// to time, and so follows a reload or a change of plan.
func (p *Pass) chargeAs(kind stageKind, rt *Route) error {
	e := p.stage.engine
	bindings, err := p.list(kind, rt)
	sparedEvenIfBlocked := len(bindings) == 0 && (p.policies == nil || p.policies.Off)
	if err != nil || sparedEvenIfBlocked || e.Idle(bindings) {
		return err
	}
	if err := p.readKeys(bindings, rt); err != nil {
		return err
	}
	return e.Decide(&p.req, bindings, p.result(), func() ([]rules.Binding, error) {
		p.followReload(rt)
		renewed, err := p.list(kind, rt)
		if err != nil {
			return nil, err
		}
		return renewed, p.readKeys(renewed, rt)
	})
}

func (p *Pass) list(kind stageKind, rt *Route) ([]rules.Binding, error) {
	switch kind {
	case beforeAuth:
		return p.listBeforeAuth(rt), nil
	case standIn:
		p.findPolicies(rt)
		return p.policies.Before, nil
	case afterAuth:
		return p.listAfterAuth(rt)
	default:
		return p.listOfLimit(rt)
	}
}

func (p *Pass) followReload(rt *Route) {
	set := p.stage.engine.Rules()
	if set == p.req.Rules {
		return
	}
	p.req.Rules = set
	if p.policies != nil {
		p.findPolicies(rt)
	}
}

// listBeforeAuth returns the route's policies that need no identity. If no later
// stage is going to charge the others, it returns those too.
func (p *Pass) listBeforeAuth(rt *Route) []rules.Binding {
	p.findPolicies(rt)
	policies := p.policies
	switch {
	case len(policies.After) == 0 || p.req.Identified:
		return policies.All
	case p.stage.chain.AfterAuth.Load():
		p.awaitsAuth = true
		return policies.UntilAuth
	default:
		logEach(p.stage.engine, slog.LevelWarn, policies.After,
			"no after-auth middleware is mounted, so this policy counts by address; mount one behind your authentication")
		return policies.All
	}
}

// listAfterAuth returns the route's policies that need an identity.
func (p *Pass) listAfterAuth(rt *Route) ([]rules.Binding, error) {
	wasIdentified := p.req.Identified
	if err := p.identify(rt); err != nil {
		return nil, err
	}

	policies := p.policiesAfterAuth(rt)
	p.setEndpoint(policies.Endpoint)
	if p.req.Identity.ID == "" {
		p.warnOfEmptyID(policies.After)
	}
	if p.state != nil && !wasIdentified {
		p.state.reachedAuth.Store(true)
		p.withdrawProvisional(policies.After)
	}
	return policies.After, nil
}

// listOfLimit returns the list of a Limit.
func (p *Pass) listOfLimit(rt *Route) ([]rules.Binding, error) {
	list := p.stage.list
	bindings, err := list.Under(p.req.Rules)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(bindings, func(b rules.Binding) bool { return b.Policy.Origin == rules.UnderPolicies }) {
		p.warnOfLostState() // an inline rate is this stage's alone, and cannot be charged twice
	}
	if routed := rt.routedPolicies(p.req.Rules, p.req.Message); routed == nil {
		p.setEndpoint(list.Site)
		if p.policies != nil {
			p.req.Route = p.policies.Endpoint.Label
		}
	} else if rt.takesAny() {
		p.setEndpoint(routed.Endpoint.AllMethods)
	} else {
		p.setEndpoint(routed.Endpoint)
	}
	return bindings, nil
}

// readKeys reads what only the message and the router can tell of the keys.
func (p *Pass) readKeys(bindings []rules.Binding, rt *Route) error {
	if !p.hasAddr {
		if err := p.req.ReadAddress(p.stage.engine.Log); err != nil {
			return err
		}
		p.hasAddr = true
	}
	if p.req.Rules.HasParamKeys {
		p.req.ReadParams(bindings, func(b *rules.Binding, name string) string {
			return rt.param(p.req.Message, p.req.EndpointOf(b), b.Rule, name)
		})
	}
	return nil
}

// findPolicies finds those of the request's route. Asking the router takes time, so that
// is left out where every route has the same policies and nobody is told of routes.
func (p *Pass) findPolicies(rt *Route) {
	set := p.req.Rules
	p.policies = set.Unmatched
	if set.NeedsRoute || p.stage.engine.Observed() {
		p.policies = rt.policies(set, p.req.Message)
	}
	p.setEndpoint(p.policies.Endpoint)
}

// policiesAfterAuth returns the policies that the first stage found. But that may have stood
// in front of a router which now names the route, and so tells the default's endpoints apart.
func (p *Pass) policiesAfterAuth(rt *Route) *rules.RoutePolicies {
	if p.policies != p.req.Rules.Unmatched || len(p.policies.After) == 0 {
		return p.policies
	}
	routed := rt.routedPolicies(p.req.Rules, p.req.Message)
	if hasOnlyTheDefault := routed != nil && len(routed.All) > 0 && routed.All[0].Rule == nil; hasOnlyTheDefault {
		return routed
	}
	return p.policies
}

func (p *Pass) setEndpoint(e *rules.Endpoint) {
	p.req.Endpoint = e
	p.req.Route = e.Label
}

func (p *Pass) identify(rt *Route) error {
	var id api.Identity
	err := protect.Call(func() error {
		id = rt.Identity()
		return nil
	})
	if err != nil {
		return fmt.Errorf("ratelimit: the identity function: %w", err)
	}
	p.req.Identify(id)
	return nil
}

// withdrawProvisional gives back what a Limit in front of authentication has charged
// these policies by address, so that they can be charged by identity.
func (p *Pass) withdrawProvisional(bindings []rules.Binding) {
	if !p.result().Withdraw(bindings) {
		return
	}
	for _, receipt := range p.state.appendReceipts(nil) {
		receipt.UndoProvisional(p.req.Context, bindings)
	}
}

// warnOfLostState speaks up when a later stage finds no trace of the first.
func (p *Pass) warnOfLostState() {
	e := p.stage.engine
	if p.inContext.of(e) == nil && p.stage.chain.BeforeAuth.Load() {
		e.Log.Once(slog.LevelError, "", "a later middleware cannot see what the first has charged, so it charges that too; "+
			"if the first is in front of it, let each middleware in between derive its context from the request's, not from context.Background or a gin.Context")
	}
}

// warnOfEmptyID tells a visitor who is anonymous from one who seems to have logged in.
func (p *Pass) warnOfEmptyID(bindings []rules.Binding) {
	const fix = `an id that is not a string reads as "" through c.GetString or a type assertion, so convert it, as with fmt.Sprint`
	level := slog.LevelWarn
	text := "the identity function gave an empty ID, so this policy counts the request by address; if that was no anonymous visitor, " + fix

	id := &p.req.Identity
	if id.Plan != "" || len(id.Attrs) > 0 || len(p.req.Message.Header("Authorization")) > 0 {
		level = slog.LevelError
		text = "the identity function gave an empty ID for a request with credentials, so this policy counts users by address; " + fix
	}
	for _, b := range bindings {
		if b.Policy.KeyedBy(key.Identity) {
			p.stage.engine.Log.Once(level, b.Policy.Name, text)
		}
	}
}

func logEach(e *engine.Engine, level slog.Level, bindings []rules.Binding, text string) {
	for _, b := range bindings {
		e.Log.Once(level, b.Policy.Name, text)
	}
}
