// Package adapter takes a request through the engine's stages, for the packages that
// fit the engine to a framework. An application does not need it.
//
// It knows which policies each stage has, and what earlier stages have charged. It knows
// no store, and writes no response: for HTTP, package httpadapter adds that.
//
// A middleware gets a [Stage] when it is mounted. For each request it defers
// [Pass.Leave], calls [Pass.Begin], and then rejects the request or calls [Pass.Admit].
package adapter

import (
	"log/slog"
	"reflect"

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
	list  *engine.LimitList
	chain *engine.Chain
}

// Chain is the interceptors of one kind of request other than HTTP's, such as gRPC's streams.
// They never follow those of another chain.
type Chain struct {
	engine *engine.Engine
	mounts *engine.Chain
}

// ChainOf returns an engine's chain. Its name is for messages, in the plural.
func ChainOf(engine *core.Engine, name string) Chain {
	e := opaque.Engine(engine)
	return Chain{e, e.Mounts.Chain(name)}
}

func httpChain(engine *core.Engine) Chain {
	e := opaque.Engine(engine)
	return Chain{e, &e.Mounts.HTTP}
}

func (c Chain) mount(kind stageKind, list *engine.LimitList) *Stage {
	c.mounts.Count.Add(1)
	if http := &c.engine.Mounts.HTTP; c.mounts != http { // its server may run behind an HTTP middleware
		http.Count.Add(1)
	}
	return &Stage{engine: c.engine, kind: kind, list: list, chain: c.mounts}
}

// BeforeAuth returns the stage for an HTTP middleware in front of authentication.
func BeforeAuth(engine *core.Engine) *Stage { return httpChain(engine).BeforeAuth() }

// AfterAuth returns the stage for an HTTP middleware behind authentication. It panics
// unless the middleware was given a function that identifies clients.
func AfterAuth(engine *core.Engine, identifies bool) *Stage {
	return httpChain(engine).AfterAuth(identifies)
}

// BeforeAuth is the function [BeforeAuth] for this chain.
func (c Chain) BeforeAuth() *Stage {
	c.mounts.BeforeAuth.Store(true)
	if set := c.engine.Rules(); !set.Unlimited && !set.LimitsRoutes() {
		c.engine.Log.Once(slog.LevelWarn, "", "the middleware has nothing to charge; list policies under default or routes")
	}
	return c.mount(beforeAuth, nil)
}

// AfterAuth is the function [AfterAuth] for this chain.
func (c Chain) AfterAuth(identifies bool) *Stage {
	if !identifies {
		panic("ratelimit: the after-auth middleware got a nil function; pass one that returns the client's core.Identity")
	}
	c.mounts.AfterAuth.Store(true)
	return c.mount(afterAuth, nil)
}

// Limit returns a stage of its own with these rates or policy names. It panics
// on a bad one, as that is a mistake in code.
func Limit(engine *core.Engine, limits ...string) *Stage {
	list, err := opaque.Engine(engine).MountLimit(limits)
	if err != nil {
		panic("ratelimit: " + err.Error())
	}
	return httpChain(engine).mount(besideHandler, list)
}

// Again returns the stage for the same middleware in a further place. An adapter
// that cannot tell its places apart gives each request an Exchange instead.
func (s *Stage) Again() *Stage { return Chain{s.engine, s.chain}.mount(s.kind, s.list) }

// TakesAny serves Route.TakesAny for a router that adds a route for any method as one
// for each. router points to it, and routes lists them as for Verify. That is called
// only for a router or a pattern that is new.
func (s *Stage) TakesAny(router reflect.Value, pattern string, routes func() []string) bool {
	return s.engine.Mounts.Routers.TakesAny(router, pattern, routes)
}
