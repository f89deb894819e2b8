// Package ratelimit limits requests to any net/http handler: a ServeMux, chi or
// another router, or a reverse proxy.
//
//	handler := ratelimit.HTTP(core.MustRate("100/minute"))(mux)
package ratelimit

import (
	"context"
	"net/http"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/adapter/httpadapter"
)

// HTTP charges the policies that need no identity. Put it in front of
// authentication. Around a ServeMux it matches rules against the mux's patterns,
// and around anything else against the path.
func HTTP(engine *core.Engine, opts ...Option) func(http.Handler) http.Handler {
	return middleware(adapter.BeforeAuth(engine), nil, opts)
}

// HTTPAfterAuth charges the policies that need an identity. Put it behind
// authentication. Without HTTP in front of it, it does both stages.
func HTTPAfterAuth(engine *core.Engine, identify func(*http.Request) core.Identity, opts ...Option) func(http.Handler) http.Handler {
	return middleware(adapter.AfterAuth(engine, identify != nil), identify, opts)
}

// Limit charges more limits, given as rates or policy names, beside a handler.
// It panics on a bad one.
func Limit(engine *core.Engine, limits ...string) func(http.Handler) http.Handler {
	return middleware(adapter.Limit(engine, limits...), nil, nil)
}

func middleware(stage *adapter.Stage, identify func(*http.Request) core.Identity, opts []Option) func(http.Handler) http.Handler {
	o := collect(opts)
	var wrapped atomic.Bool
	return func(next http.Handler) http.Handler {
		stage := stage
		if wrapped.Swap(true) {
			stage = stage.Again() // the two handlers may be nested
		}
		router := router{pattern: o.pattern}
		router.mux, _ = next.(*http.ServeMux)
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var pass httpadapter.Pass
			defer pass.Leave()
			err := pass.Begin(stage, w, r, nil, &adapter.Route{
				Pattern:  func() string { return router.patternOf(r) },
				TakesAny: func() bool { return router.takesAny(r) },
				Param:    r.PathValue,
				Prefix:   func() string { return strippedPrefix(r) },
				Identity: func() core.Identity { return identify(pass.Current()) },
			})
			if o.body != nil {
				pass.Request = pass.Request.WithContext(context.WithValue(pass.Request.Context(), bodyKey{}, o.body))
			}
			switch {
			case err != nil: // the engine has logged it
				http.Error(w, http.StatusText(http.StatusInternalServerError), http.StatusInternalServerError)
			case pass.Rejected():
				Reject(w, pass.Request, pass.Decision())
			case pass.Ending != nil:
				runToEnd(w, pass.Request, next, pass.Ending)
			default:
				next.ServeHTTP(w, pass.Request)
			}
		})
	}
}

func runToEnd(w http.ResponseWriter, r *http.Request, next http.Handler, ending *adapter.Ending) {
	status := http.StatusInternalServerError // unless the handler returns
	defer func() { ending.End(status) }()
	next.ServeHTTP(httpadapter.Watch(ending, w), r)
	status = ending.Status()
}
