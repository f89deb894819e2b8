// Package adapter takes an HTTP request through the engine, for the packages that
// fit it to a framework. An application does not need it.
//
// A middleware gets a [Stage] when it is mounted. For each request it calls
// [Stage.Begin], acts on the [Pass], and defers [Pass.Leave].
package adapter

import (
	"log/slog"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
)

type stageKind uint8

const (
	beforeAuth stageKind = iota
	afterAuth
	limit
)

// Stage is one middleware, in one place.
type Stage struct {
	engine *decide.Engine
	kind   stageKind
	limits *decide.LimitList
}

// BeforeAuth returns the stage for a middleware in front of authentication.
func BeforeAuth(engine *core.Engine) *Stage {
	e := (*decide.Engine)(engine)
	e.Mounts().BeforeAuth.Store(true)
	if set := e.Rules(); !set.Unlimited && !set.LimitsRoutes() {
		e.Log().Once(slog.LevelWarn, "", "the middleware has nothing to charge; list policies under default or routes")
	}
	return (&Stage{engine: e, kind: beforeAuth}).Again()
}

// AfterAuth returns the stage for a middleware behind authentication. It panics
// unless the middleware was given a function that identifies clients.
func AfterAuth(engine *core.Engine, identifies bool) *Stage {
	if !identifies {
		panic("ratelimit: the after-auth middleware got a nil function; pass one that returns the client's core.Identity")
	}
	e := (*decide.Engine)(engine)
	e.Mounts().AfterAuth.Store(true)
	return (&Stage{engine: e, kind: afterAuth}).Again()
}

// Limit returns a stage of its own with these rates or policy names. It panics
// on a bad one, as that is a mistake in code.
func Limit(engine *core.Engine, limits ...string) *Stage {
	e := (*decide.Engine)(engine)
	list, err := e.MountLimit(limits)
	if err != nil {
		panic("ratelimit: " + err.Error())
	}
	return (&Stage{engine: e, kind: limit, limits: list}).Again()
}

// SetsExchange says that the adapter sets Route.Exchange, so that the stage needs
// no context to find what came before it.
func (s *Stage) SetsExchange() { s.engine.Mounts().WithExchange.Add(1) }

// Again returns the stage for the same middleware in a further place. An adapter
// with an exchange need not call it.
func (s *Stage) Again() *Stage {
	s.engine.Mounts().Count.Add(1)
	return &Stage{s.engine, s.kind, s.limits}
}

// Verify checks the rules against a router's routes, each a pattern with or
// without a method, as in "GET /users/:id". It returns core.Mistakes for a rule
// that matches none, and for after-auth policies that no middleware will charge.
// It logs the configuration's warnings.
func Verify(engine *core.Engine, routes []string) error {
	e := (*decide.Engine)(engine)
	set := e.Rules()
	found, warnings := set.UnusedRules(routes)
	for _, warning := range append(set.Warnings(), warnings...) {
		e.Log().Warn("ratelimit: " + warning.String())
	}
	if !e.Mounts().AfterAuth.Load() {
		found = append(found, set.WithoutAfterAuth(e.MountedLimits())...)
	}
	if len(found) == 0 {
		return nil
	}
	mistakes := make(core.Mistakes, len(found))
	for i, m := range found {
		mistakes[i] = core.Mistake(m)
	}
	return mistakes
}
