// Package refadapter is the smallest adapter that drives a stage, for the tests
// of this module, which cannot import the real ones.
package refadapter

import (
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/adapter/httpadapter"
)

// Wrap puts a stage in front of next. With a nil mux, rules match the path.
func Wrap(stage *adapter.Stage, mux *http.ServeMux, identify func(*http.Request) core.Identity, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var pass httpadapter.Pass
		defer pass.Leave()
		err := pass.Begin(stage, w, r, nil, &adapter.Route{
			Pattern: func() string { return patternOf(mux, r) },
			TakesAny: func() bool {
				_, pattern := mux.Handler(r)
				return strings.HasPrefix(strings.TrimSpace(pattern), "/")
			},
			Identity: func() core.Identity { return identify(r) },
		})
		switch {
		case err != nil:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		case pass.Rejected():
			httpadapter.Respond(w, pass.Request, pass.Decision(), nil)
		case pass.Ending != nil:
			next.ServeHTTP(httpadapter.Watch(pass.Ending, w), pass.Request)
			pass.Ending.End(pass.Ending.Status())
		default:
			next.ServeHTTP(w, pass.Request)
		}
	})
}

func patternOf(mux *http.ServeMux, r *http.Request) string {
	if mux == nil {
		return ""
	}
	_, pattern := mux.Handler(r)
	return pattern[max(strings.IndexByte(pattern, '/'), 0):]
}
