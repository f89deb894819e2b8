// Package adapter takes a request through the engine's stages, for the packages that
// fit the engine to a framework. An application does not need it.
//
// It knows which policies each stage has, and what earlier stages have charged. It knows
// no store, and writes no response: for HTTP, package httpadapter adds that.
//
// A middleware gets a [Stage] when it is mounted. For each request it calls
// [Pass.Begin], then rejects the request or calls [Pass.Admit], and defers [Pass.Leave].
package adapter

import (
	"log/slog"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
)

type stageKind uint8

const (
	beforeAuth stageKind = iota
	afterAuth
	besideHandler // a Limit
	standIn       // the first stage's work, where the after-auth middleware is mounted alone
)

// Stage is one middleware, in one place.
type Stage struct {
	engine *engine.Engine
	kind   stageKind
	// list is that of a Limit.
	list *engine.LimitList
	// mounted is the number of stages that one request can meet from here on, this one included.
	mounted *atomic.Int64
}

func mount(e *engine.Engine, kind stageKind, list *engine.LimitList) *Stage {
	e.Mounts.Count.Add(1)
	return &Stage{engine: e, kind: kind, list: list, mounted: &e.Mounts.Count}
}

// BeforeAuth returns the stage for a middleware in front of authentication.
func BeforeAuth(engine *core.Engine) *Stage {
	e := opaque.Engine(engine)
	e.Mounts.BeforeAuth.Store(true)
	if set := e.Rules(); !set.Unlimited && !set.LimitsRoutes() {
		e.Log.Once(slog.LevelWarn, "", "the middleware has nothing to charge; list policies under default or routes")
	}
	return mount(e, beforeAuth, nil)
}

// AfterAuth returns the stage for a middleware behind authentication. It panics
// unless the middleware was given a function that identifies clients.
func AfterAuth(engine *core.Engine, identifies bool) *Stage {
	if !identifies {
		panic("ratelimit: the after-auth middleware got a nil function; pass one that returns the client's core.Identity")
	}
	e := opaque.Engine(engine)
	e.Mounts.AfterAuth.Store(true)
	return mount(e, afterAuth, nil)
}

// Limit returns a stage of its own with these rates or policy names. It panics
// on a bad one, as that is a mistake in code.
func Limit(engine *core.Engine, limits ...string) *Stage {
	e := opaque.Engine(engine)
	list, err := e.MountLimit(limits)
	if err != nil {
		panic("ratelimit: " + err.Error())
	}
	return mount(e, besideHandler, list)
}

// Again returns the stage for the same middleware in a further place. An adapter
// that cannot tell its places apart gives each request an Exchange instead.
func (s *Stage) Again() *Stage { return mount(s.engine, s.kind, s.list) }

// InChain says that only stages in a chain of this name can follow, as gRPC has one for unary
// calls and one for streams. A stage that is alone in its chain then carries no state.
func (s *Stage) InChain(name string) *Stage {
	count, _ := s.engine.Mounts.Chains.LoadOrStore(name, new(atomic.Int64))
	s.mounted = count.(*atomic.Int64)
	s.mounted.Add(1)
	return s
}

// TakesAny serves Route.TakesAny for a router that adds a route for any method as one
// for each. router points to it, and routes lists them as for Verify. That is called
// only for a router or a pattern that is new.
func (s *Stage) TakesAny(router reflect.Value, pattern string, routes func() []string) bool {
	return s.engine.Mounts.Routers.TakesAny(router, pattern, routes)
}

// Include tells Verify of routes that another server of this engine has, such as its gRPC port.
func Include(engine *core.Engine, routes []string) {
	for _, route := range routes {
		opaque.Engine(engine).Mounts.OtherRoutes.Store(route, true)
	}
}

// Verify checks the rules against a router's routes, each a pattern with or
// without a method, as in "GET /users/:id". It returns core.Mistakes for a rule
// that matches none, and for after-auth policies that no middleware will charge.
// It logs the configuration's warnings.
//
// bare lists those of the routes that are known to have no middleware in front of them.
// One that a rule limits is a mistake, and the others are a warning.
func Verify(engine *core.Engine, routes []string, bare ...string) error {
	e := opaque.Engine(engine)
	set := e.Rules()
	routes = slices.Clone(routes)
	for route := range e.Mounts.OtherRoutes.Range {
		routes = append(routes, route.(string))
	}
	mistakes, warnings := set.UnusedRules(routes)
	unlimited, unwatched := set.BareRoutes(bare)
	mistakes = append(mistakes, unlimited...)
	for _, warning := range slices.Concat(set.Warnings(), warnings, unwatched) {
		e.Log.Warn("ratelimit: " + warning.String())
	}
	if !e.Mounts.AfterAuth.Load() {
		mistakes = append(mistakes, set.WithoutAfterAuth(e.MountedLimits())...)
	}
	if len(mistakes) == 0 {
		return nil
	}
	return mistakes
}
