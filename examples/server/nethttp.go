package main

import (
	"fmt"
	"net/http"

	"github.com/ratelimit/ratelimit/core"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

func onNetHTTP(engine *core.Engine) (http.Handler, error) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ping", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "pong") })
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /users/{id}", func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, "user", r.PathValue("id")) })
	mux.HandleFunc("POST /login", func(w http.ResponseWriter, r *http.Request) { w.WriteHeader(loginStatus(r)) })
	mux.Handle("/admin/{token}", adminPage(engine))

	afterAuth := ratelimit.HTTPAfterAuth(engine, identify)
	private := func(next http.Handler) http.Handler {
		limited := afterAuth(next)
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if identify(r).ID == "" {
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			limited.ServeHTTP(w, r)
		})
	}
	me := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, "you are", identify(r).ID) })
	export := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) })
	mux.Handle("GET /api/me", private(me))
	mux.Handle("POST /api/export", private(ratelimit.Limit(engine, "2/hour")(export)))

	return ratelimit.HTTP(engine)(mux), ratelimit.Verify(engine, mux)
}
