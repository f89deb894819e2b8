package ratelimit_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/limittest"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

func build(app limittest.App) (http.Handler, error) {
	mux := http.NewServeMux()
	for _, route := range app.Routes {
		var h http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			route.Handle(limittest.Exchange{
				Writer:   w,
				Request:  r,
				ClientIP: func() netip.Addr { return ratelimit.ClientIP(app.Engine, r) },
				Overage:  func() []core.Quota { return ratelimit.Overage(r) },
				Settle:   func(cost int64) error { return ratelimit.Settle(r, cost) },
				Reject:   func(d core.Decision) { ratelimit.Reject(w, r, d) },
			})
		})
		for _, limit := range slices.Backward(route.Limits) {
			h = ratelimit.Limit(app.Engine, limit)(h)
		}
		if route.Auth {
			h = authenticate(app, ratelimit.HTTPAfterAuth(app.Engine, app.Identify)(h))
		}
		mux.Handle(strings.TrimSpace(route.Method+" "+strings.TrimSuffix(route.Path, "*")), h)
	}
	var opts []ratelimit.Option
	if app.Body != "" {
		opts = append(opts, ratelimit.WithBody(func(w http.ResponseWriter, _ *http.Request, _ core.Decision) { _, _ = io.WriteString(w, app.Body) }))
	}
	first, handler := ratelimit.HTTP(app.Engine, opts...), http.Handler(mux)
	for range app.Mounts {
		handler = first(handler)
	}
	return handler, ratelimit.Verify(app.Engine, mux)
}

func authenticate(app limittest.App, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r, status := app.Authenticate(r); r != nil {
			next.ServeHTTP(w, r)
		} else {
			w.WriteHeader(status)
		}
	})
}

func TestSuite(t *testing.T) { limittest.TestAdapter(t, build) }

var ok = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func engineWith(t *testing.T, routes map[string]core.List) *core.Engine {
	return limittest.FromConfig(t, core.Config{Default: core.Use("100/hour"), Routes: routes}).Engine
}

func send(h http.Handler, requests ...string) (codes []int) {
	for _, request := range requests {
		method, target, _ := strings.Cut(request, " ")
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(method, target, http.NoBody))
		codes = append(codes, w.Code)
	}
	return codes
}

func TestRulesHoldAroundAnyHandler(t *testing.T) {
	upstream := httptest.NewServer(ok)
	defer upstream.Close()
	target, err := url.Parse(upstream.URL)
	require.NoError(t, err)
	mux, catchAll := http.NewServeMux(), http.NewServeMux()
	mux.Handle("GET /users/{id}", ok)
	catchAll.Handle("/", httputil.NewSingleHostReverseProxy(target))

	for name, next := range map[string]http.Handler{
		"a wrapped mux":     http.HandlerFunc(mux.ServeHTTP),
		"a reverse proxy":   httputil.NewSingleHostReverseProxy(target),
		"a mux's catch-all": catchAll,
		"a mux on its own":  mux,
	} {
		h := ratelimit.HTTP(engineWith(t, map[string]core.List{"GET /users/{id}": core.Use("1/minute"), "/free/*": core.Use("off")}))(next)
		assert.Equal(t, []int{200, 429, 429, 429, 429, 429, 429, 429}, send(h,
			"GET /users/1", "GET /users/2", "HEAD /users/2", "GET //users/2", "GET /users/./2",
			"GET /free/../users/2", "GET /%75sers/2", "GET /users/a%2Fb"), name)
	}
}

func TestBothRulesApplyWhenCleaningSelectsAnother(t *testing.T) {
	h := ratelimit.HTTP(engineWith(t, map[string]core.List{"/admin/*": core.Use("1/minute"), "/healthz": core.Use("off")}))(ok)
	assert.Equal(t, []int{200, 429, 429, 200}, send(h, "GET /admin/../healthz", "GET /admin/../healthz", "get /admin", "GET /healthz"))
}

func TestLimitsWithoutAPatternKeepTheirOwnCounts(t *testing.T) {
	engine := engineWith(t, nil)
	a, b := ratelimit.Limit(engine, "1/minute")(ok), ratelimit.Limit(engine, "1/minute")(ok)
	assert.Equal(t, []int{200, 429}, send(a, "GET /a", "GET /other"))
	assert.Equal(t, []int{200}, send(b, "GET /a"))
}

func TestRulesBehindStripPrefix(t *testing.T) {
	for _, rule := range []string{"GET /api/users/{id}", "GET /users/{id}"} {
		inner, outer := http.NewServeMux(), http.NewServeMux()
		inner.Handle("GET /users/{id}", ok)
		engine := engineWith(t, map[string]core.List{rule: {{Rate: "1/minute", Key: []string{"param:id"}}}})
		outer.Handle("/api/", http.StripPrefix("/api", ratelimit.HTTP(engine)(inner)))
		assert.Equal(t, []int{200, 429, 200}, send(outer, "GET /api/users/1", "GET /api/users/%31?a", "GET /api/users/2"), rule)
	}
}

func TestConnectRedirectsAreOneEndpoint(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/{name}/", ok)
	h := ratelimit.HTTP(limittest.FromConfig(t, core.Config{Default: core.List{{Rate: "1/minute", Key: []string{"endpoint"}}}}).Engine)(mux)
	assert.Equal(t, []int{307, 429}, send(h, "CONNECT /a", "CONNECT /b"))
}

func TestVerify(t *testing.T) {
	mux := http.NewServeMux()
	for _, pattern := range []string{"GET example.com/a/{id}", "/b/{$}", "POST  /c/{rest...}", "/1", "/2", "/3", "/4", "/5", "/6", "/7", "/8", "/9"} {
		mux.Handle(pattern, ok)
	}
	off := core.Use("off")
	engine := engineWith(t, map[string]core.List{"GET /a/:x": off, "PUT /b": off, "POST /c/d/*": off, "/9": off})
	require.NoError(t, ratelimit.Verify(engine, mux))
	require.ErrorContains(t, ratelimit.Verify(engineWith(t, map[string]core.List{"/b/c": off}), mux), "matches no route")

	require.ErrorContains(t, ratelimit.Verify(engine, ok), "list the routes")
	require.ErrorContains(t, ratelimit.Verify(engine, ok, "GET /a/{id}"), "matches no route")
	require.NoError(t, ratelimit.Verify(engine, ok, "/*"))
}

func TestACleanedPathEarnsNoSecondQuota(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("GET /s", ratelimit.Limit(engineWith(t, nil), "1/hour")(ok))
	cleaning := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path = path.Clean(r.URL.Path)
		mux.ServeHTTP(w, r)
	})
	assert.Equal(t, []int{200, 429, 429}, send(cleaning, "GET /s", "GET /x/../s", "GET /./s"))
}

func TestLimitsBehindStrippedPrefixesCountApart(t *testing.T) {
	engine, root := engineWith(t, nil), http.NewServeMux()
	for _, prefix := range []string{"/v1", "/v2"} {
		mux := http.NewServeMux()
		mux.Handle("GET /s", ratelimit.Limit(engine, "1/hour")(ok))
		root.Handle(prefix+"/", http.StripPrefix(prefix, mux))
	}
	assert.Equal(t, []int{200, 429, 200}, send(root, "GET /v1/s", "GET /v1/s", "GET /v2/s"))
}

func TestOuterMiddlewareSeesThePattern(t *testing.T) {
	engine, mux := engineWith(t, map[string]core.List{"/last": core.Use("1/hour")}), http.NewServeMux()
	mux.Handle("GET /users/{id}", ok)
	mux.Handle("GET /last", ok)
	body := ratelimit.WithBody(func(http.ResponseWriter, *http.Request, core.Decision) {})
	one := ratelimit.HTTP(engine)(mux)
	patternOf := func(h http.Handler, path string) string {
		r := httptest.NewRequest(http.MethodGet, path, http.NoBody)
		h.ServeHTTP(httptest.NewRecorder(), r)
		return r.Pattern
	}
	assert.Equal(t, "GET /users/{id}", patternOf(one, "/users/1"))
	assert.Equal(t, "GET /last", patternOf(one, "/last"), "it takes the last unit, so the request has state")
	assert.Equal(t, "GET /users/{id}", patternOf(ratelimit.HTTP(engine, body)(ratelimit.Limit(engine, "9/hour")(mux)), "/users/1"))
}

func TestStagesOnBothSidesOfATimeoutHandlerAndStripPrefix(t *testing.T) {
	engine := limittest.FromConfig(t, core.Config{Default: core.List{{Rate: "9/hour"}, {Rate: "5/hour", Key: []string{"identity"}}}}).Engine
	second := ratelimit.HTTPAfterAuth(engine, func(*http.Request) core.Identity { return core.Identity{ID: "ann"} })(ok)
	w := httptest.NewRecorder()
	ratelimit.HTTP(engine)(http.StripPrefix("/api", http.TimeoutHandler(second, time.Minute, ""))).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/api/me", http.NoBody))
	assert.Equal(t, `"9/hour";r=8;t=3600, "5/hour";r=4;t=3600`, w.Header().Get("RateLimit"))
}

func TestAServeMuxsOwnSpellings(t *testing.T) {
	for _, rule := range []string{"/caf%C3%A9", "/café"} {
		mux := http.NewServeMux()
		mux.Handle("GET /tree/", ok)
		mux.Handle("/caf%C3%A9", ok)
		engine := engineWith(t, map[string]core.List{"GET /tree/": core.Use("1/minute"), rule: core.Use("1/minute")})
		require.NoError(t, ratelimit.Verify(engine, mux))
		assert.Equal(t, []int{200, 429, 200, 429}, send(ratelimit.HTTP(engine)(mux), "GET /tree/a", "GET /tree/b", "GET /caf%C3%A9", "PUT /caf%c3%a9"))
	}
}
