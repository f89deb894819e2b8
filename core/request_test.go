package core_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/adapter/httpadapter"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
	"github.com/ratelimit/ratelimit/core/limittest"
)

func TestEachSubRequestOfABatchIsCharged(t *testing.T) {
	s := serve(t, parse(t, "{policies: {budget: {rate: 99/hour, key: global, cost: 9, settle: true}}, routes: {/batch: budget, /login: 2/hour}}"))
	inner := limit(s.Engine, nil, ok, "3/hour")
	var got []int
	s.handle(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/login" {
			assert.ErrorContains(t, adapter.Settle(r.Context(), 0), "nothing to settle")
			return
		}
		for _, h := range []http.Handler{s, s, s, inner, inner, inner, inner} {
			w := httptest.NewRecorder()
			h.ServeHTTP(w, httptest.NewRequestWithContext(r.Context(), http.MethodGet, "/login", http.NoBody))
			got = append(got, w.Code)
		}
	}))
	get(s, "/batch")
	assert.Equal(t, []int{200, 200, 429, 200, 200, 200, 429}, got)
	assert.EqualValues(t, 90, left(t, s.Engine, everyone, "budget"), "a sub-request settles only its own policies")
}

func TestDoneAlwaysRuns(t *testing.T) {
	done := 0
	own := core.LimiterFunc(func(r core.Request) (core.Verdict, error) {
		return core.Verdict{Rejected: r.HTTP.URL.Path == "/no", Done: func() { done++ }}, nil
	})
	e := limittest.FromConfig(t, parse(t, "default: own", config.WithLimiter("own", own))).Engine
	h := refadapter.Wrap(adapter.AfterAuth(e, true), nil, func(r *http.Request) core.Identity {
		if r.URL.Path == "/panic" {
			panic(errors.New("no claims"))
		}
		return core.Identity{}
	}, ok)
	assert.Equal(t, []int{200, 429, 500}, []int{get(h, "/").Code, get(h, "/no").Code, get(h, "/panic").Code})
	assert.Equal(t, 3, done)
}

func TestAnotherHandlerCannotSwitchOffAPublicRoutesLimit(t *testing.T) {
	for _, path := range []string{"/files/../report", "/report/"} {
		s := serve(t, parse(t, "routes: {/report: {rate: 2/hour, key: identity}}"))
		private := after(s.Engine, ok)
		s.handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/report" {
				private.ServeHTTP(w, r)
			}
		}))
		assert.Equal(t, 200, get(s, path, "User: ann").Code)
		assert.Equal(t, []int{200, 200, 429}, codes(s, 3, "/report"), path)
	}
}

func TestAFormThatRedirectsIsAPublicRoute(t *testing.T) {
	for method, want := range map[string]int{http.MethodPost: 429, http.MethodGet: 303} {
		s := serve(t, parse(t, "routes: {/login: {rate: 1/hour, key: identity}}"))
		after(s.Engine, ok)
		s.handle(http.RedirectHandler("/", http.StatusSeeOther))
		for _, want := range []int{303, want} {
			w := httptest.NewRecorder()
			s.ServeHTTP(w, httptest.NewRequest(method, "/login", http.NoBody))
			assert.Equal(t, want, w.Code, method)
		}
	}
}

func TestTheSecondStageTakesTheRoutersEndpoint(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/a", ok)
	mux.Handle("/b", ok)
	cfg := parse(t, "default: {rate: 1/hour, key: [identity, endpoint]}")
	cfg.Logger = new(testlog.Log).Logger()
	e := start(t, cfg)
	h := before(e, refadapter.Wrap(adapter.AfterAuth(e, true), mux, func(*http.Request) core.Identity { return core.Identity{ID: "ann"} }, mux))
	assert.Equal(t, []int{200, 429}, codes(h, 2, "/a"))
	assert.Equal(t, []int{200, 429}, codes(h, 2, "/b"))
}

func TestSubRequestsToOtherLimitsAreCharged(t *testing.T) {
	for name, c := range map[string]struct {
		subRequest func(r *http.Request, n int) *http.Request
		want       []int
	}{
		"another query": {want: []int{200, 200, 429, 429}, subRequest: func(r *http.Request, n int) *http.Request {
			return httptest.NewRequestWithContext(r.Context(), http.MethodGet, fmt.Sprint("/batch?item=", n), http.NoBody)
		}},
		// The first of these is the request itself, rewritten in place.
		"a shared URL": {want: []int{200, 200, 200, 429}, subRequest: func(r *http.Request, n int) *http.Request {
			r.URL.Path = fmt.Sprint("/item/", n)
			return r.WithContext(r.Context())
		}},
	} {
		e := start(t, parse(t, "{policies: {p: 3/hour}, default: p}"))
		var items []http.Handler
		for range c.want {
			items = append(items, limit(e, nil, ok, "p"))
		}
		var got []int
		get(before(e, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			for n, item := range items {
				w := httptest.NewRecorder()
				item.ServeHTTP(w, c.subRequest(r, n))
				got = append(got, w.Code)
			}
		})), "/batch")
		assert.Equal(t, c.want, got, name)
	}
}

func TestACopyWithoutItsQueryIsTheSameRequest(t *testing.T) {
	e := start(t, parse(t, "default: [3/hour, {rate: 9/hour, key: identity}]"))
	second := after(e, ok)
	handler := before(e, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r = r.Clone(r.Context())
		r.URL.RawQuery = ""
		second.ServeHTTP(w, r)
	}))
	assert.Equal(t, []int{200, 200, 200, 429}, codes(handler, 4, "/?token=secret", "User: ann"))
}

func TestAHandlerMayLengthenItsOwnRejectionsWait(t *testing.T) {
	s := serve(t, parse(t, "{policies: {own: {rate: 1/minute, key: global}}, default: 1/second}"))
	s.Exhaust(everyone, "own")
	reject := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d, _ := s.Engine.Take(r.Context(), everyone, "own")
		d.RetryAfter += 17 * time.Second
		httpadapter.Respond(w, r, d, nil)
	})
	s.handle(reject)
	assert.Equal(t, "77", get(reject, "/").Header().Get("Retry-After"))
	assert.Equal(t, "77", get(s, "/").Header().Get("Retry-After"), "behind a middleware")
}
