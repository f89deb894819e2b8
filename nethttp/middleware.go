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
)

// HTTP charges the policies that need no identity. Put it in front of
// authentication. Around a ServeMux it matches rules against the mux's patterns,
// and around anything else against the path.
func HTTP(engine *core.Engine, opts ...Option) func(http.Handler) http.Handler {
	return middleware(engine.BeforeAuth(), nil, opts)
}

// HTTPAfterAuth charges the policies that need an identity. Put it behind
// authentication. Without HTTP in front of it, it does both stages.
func HTTPAfterAuth(engine *core.Engine, identify func(*http.Request) core.Identity, opts ...Option) func(http.Handler) http.Handler {
	return middleware(engine.AfterAuth(identify != nil), identify, opts)
}

// Limit charges more limits, given as rates or policy names, beside a handler.
// It panics on a bad one.
func Limit(engine *core.Engine, limits ...string) func(http.Handler) http.Handler {
	return middleware(engine.Limit(limits...), nil, nil)
}

func middleware(stage *core.Stage, identify func(*http.Request) core.Identity, opts []Option) func(http.Handler) http.Handler {
	o := collect(opts)
	var wrapped atomic.Bool
	return func(next http.Handler) http.Handler {
		if wrapped.Swap(true) {
			stage.Remount() // the two handlers may be nested
		}
		pattern := o.pattern
		if pattern == nil {
			pattern = patternFor(next)
		}
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if o.body != nil {
				original := r
				r = r.WithContext(context.WithValue(r.Context(), bodyKey{}, o.body))
				defer shareUploads(original, r)
			}
			pass, err := stage.Begin(w, r, &core.Route{
				Pattern:  func() string { return pattern(r) },
				Param:    r.PathValue,
				Prefix:   func() string { return strippedPrefix(r) },
				Identity: func() core.Identity { return identify(r) },
			})
			switch {
			case err != nil: // the engine has logged it
				http.Error(w, http.StatusText(http.StatusInternalServerError), http.StatusInternalServerError)
			case pass.Rejection != nil:
				Reject(w, pass.Request, *pass.Rejection)
			case pass.Ending != nil:
				runToEnd(w, pass.Request, next, pass.Ending)
			default:
				next.ServeHTTP(w, pass.Request)
			}
		})
	}
}

// shareUploads lets the server, which knows only the original, delete a form's
// temporary files.
func shareUploads(original, copied *http.Request) {
	if copied.MultipartForm != nil {
		original.MultipartForm = copied.MultipartForm
	}
}

func runToEnd(w http.ResponseWriter, r *http.Request, next http.Handler, ending *core.Ending) {
	status := http.StatusInternalServerError
	defer func() { ending.End(status) }()
	next.ServeHTTP(ending.Watch(w), r)
	status = ending.Status()
}
