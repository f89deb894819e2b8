package limittest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
)

// This file tests what counts as one request.

// oneStage leaves an app its public routes without a Limit, so that only the
// first middleware is mounted.
func oneStage(app *App) { app.Routes = app.Routes[:7] }

// withAndWithoutLaterStages runs a test both ways, as an engine with one
// middleware keeps less of a request.
func withAndWithoutLaterStages(t *testing.T, test func(t *testing.T, mount func(*App))) {
	t.Run("one stage", func(t *testing.T) { test(t, oneStage) })
	t.Run("more stages", func(t *testing.T) { test(t, func(*App) {}) })
}

func (s adapterSuite) bypassedSecondStage(t *testing.T) {
	handler, rig := s.build(t, parse(t, "{policies: {perUser: {rate: 5/hour, key: identity}}, routes: {GET /api/me: perUser}}"), func(app *App) {
		app.Authenticate = func(r *http.Request) (*http.Request, int) {
			if identify(r).ID == "" {
				return nil, http.StatusOK // a public version, or a cache
			}
			return r, 0
		}
	})
	five := 5
	for _, peer := range []string{"192.0.2.2", "192.0.2.3"} {
		step{Req: "GET /api/me", Peer: peer, N: 100, Passed: &five, Retry: "3600"}.run(t, handler, rig.Clock, "anonymous")
		step{Req: "GET /api/me", User: peer, N: 100, Passed: &five}.run(t, handler, rig.Clock, "logged in")
	}
}

func (s adapterSuite) handOver(t *testing.T) {
	withAndWithoutLaterStages(t, func(t *testing.T, mount func(*App)) {
		var handle func(Exchange)
		build := func(file string) (http.Handler, *Rig) {
			return s.build(t, parse(t, file), func(app *App) {
				mount(app)
				ping(func(x Exchange) { handle(x) })(app)
			})
		}
		handle = func(x Exchange) {
			if x.HandOver == nil {
				t.Skip("the framework has no hand-over")
			}
			x.Request.URL.Path = "/users/me"
			x.HandOver(x.Request)
		}
		handler, rig := build("routes: {/ping: 1/hour, /users/me: 1/minute}")
		for _, peer := range []string{"192.0.2.2", "192.0.2.3"} {
			step{Req: "GET /users/me", Peer: peer, Want: 200}.run(t, handler, rig.Clock, "the new route")
			step{Peer: peer, Want: 429, Retry: "3600"}.run(t, handler, rig.Clock, "handed over")
		}
		handler, rig = build("default: 5/hour")
		step{Want: 200, Quota: `"5/hour";r=4;t=3600`}.run(t, handler, rig.Clock, "charged once")

		for _, shared := range []string{"nothing", "the context", "the headers"} {
			var served int
			handler, _ := s.build(t, parse(t, "default: 5/hour"), func(app *App) {
				mount(app)
				app.Routes[2].Handle = func(Exchange) { served++ }
				app.Routes[0].Handle = func(x Exchange) {
					for range 100 {
						x.HandOver(subRequest(x.Request, "/users/me", shared))
					}
				}
			})
			for _, peer := range []string{"192.0.2.2", "192.0.2.3"} {
				served = 0
				step{Peer: peer}.send(handler)
				assert.Equal(t, 4, served, "new requests that share %s", shared)
			}
		}
	})
}

// subRequest returns a GET from the same client, which shares "nothing", "the
// context", or "the headers" and the context.
func subRequest(r *http.Request, path, shared string) *http.Request {
	sub := httptest.NewRequest(http.MethodGet, path, http.NoBody)
	sub.RemoteAddr, sub.Header = r.RemoteAddr, r.Header.Clone()
	switch shared {
	case "the headers":
		url := sub.URL
		sub = r.WithContext(r.Context())
		sub.Method, sub.URL = http.MethodGet, url
	case "the context":
		sub = sub.WithContext(r.Context())
	}
	return sub
}

func (s adapterSuite) subRequests(t *testing.T) {
	withAndWithoutLaterStages(t, func(t *testing.T, mount func(*App)) {
		for _, shared := range []string{"nothing", "the context", "the headers"} {
			var handler http.Handler
			var codes []int
			handler, _ = s.build(t, parse(t, "default: 3/hour"), func(app *App) {
				mount(app)
				app.Routes[0].Handle = func(x Exchange) {
					for range 3 {
						w := httptest.NewRecorder()
						handler.ServeHTTP(w, subRequest(x.Request, "/users/me", shared))
						codes = append(codes, w.Code)
					}
				}
			})
			step{}.send(handler)
			assert.Equal(t, []int{200, 200, 429}, codes, shared)
		}
	})
}

func (s adapterSuite) identityFunction(t *testing.T) {
	var handler http.Handler
	cfg := parse(t, "default: [9/hour, {rate: 5/hour, key: identity}]")
	cfg.ClientIP = func(r *http.Request) netip.Addr {
		if r.Header.Get("Test-User") == "no address" {
			panic("in ClientIP")
		}
		return netip.MustParseAddr("192.0.2.1")
	}
	handler, rig := s.build(t, cfg, func(app *App) {
		app.Identify = func(r *http.Request) core.Identity {
			if identify(r).ID == "no claims" {
				panic("in the identity function")
			}
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, subRequest(r, "/users/me", "the context"))
			assert.Equal(t, `"9/hour";r=7;t=3600`, w.Header().Get("RateLimit"))
			return identify(r)
		}
	})
	step{Req: "GET /api/me", User: "ann", Want: 200, Quota: `"9/hour";r=8;t=3600, "5/hour";r=4;t=3600`}.run(t, handler, rig.Clock, "a sub-request")
	step{Req: "GET /api/me", User: "no claims", Want: 500}.run(t, handler, rig.Clock, "a panic")
	step{User: "no address", Want: 500}.run(t, handler, rig.Clock, "a panic")
}

func (s adapterSuite) lostContext(t *testing.T) {
	var log testlog.Log
	cfg := parse(t, "default: [10/hour, {rate: 99/hour, key: identity}]")
	cfg.Logger = log.Logger()
	handler, rig := s.build(t, cfg, func(app *App) {
		app.Authenticate = func(r *http.Request) (*http.Request, int) { return r.Clone(context.Background()), 0 }
	})
	step{Req: "GET /api/me", User: "ann", N: 20, Passed: new(5)}.run(t, handler, rig.Clock, "each stage charges the first policy")
	assert.Equal(t, 1, log.Count("level=ERROR"))
	assert.Contains(t, log.String(), "derive its context from the request's")
}
