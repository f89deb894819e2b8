package beside

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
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

func TestRulesHoldAroundChi(t *testing.T) {
	router := chi.NewRouter()
	router.Get("/users/{id}", ok)
	h := ratelimit.HTTP(engineWith(t, map[string]core.List{"GET /users/{id}": core.Use("1/minute"), "/free/*": core.Use("off")}))(router)
	assert.Equal(t, []int{200, 429, 429, 429, 429, 429, 429, 429}, send(h,
		"GET /users/1", "GET /users/2", "HEAD /users/2", "GET //users/2", "GET /users/./2",
		"GET /free/../users/2", "GET /%75sers/2", "GET /users/a%2Fb"))
}

func TestWithPatternCountsPerRoute(t *testing.T) {
	router := chi.NewRouter()
	router.Use(ratelimit.HTTP(engineWith(t, map[string]core.List{"/admin/*": core.Use("1/minute")}), ratelimit.WithPattern(func(r *http.Request) string {
		return router.Find(chi.NewRouteContext(), r.Method, r.URL.Path)
	})))
	router.Get("/admin/users/{id:[0-9]+}", ok)
	router.Get("/admin/logs", ok)
	assert.Equal(t, []int{200, 429, 200}, send(router, "GET /admin/users/1", "GET /admin/users/2", "GET /admin/logs"))
}

func TestBehindChisRealIP(t *testing.T) {
	for _, proxies := range [][]string{nil, {"127.0.0.1", "10.0.0.0/8"}} {
		var log strings.Builder
		engine := limittest.FromConfig(t, core.Config{
			Default: core.Use("1/minute"), TrustedProxies: proxies, Exempt: core.Exempt{IPs: []string{"203.0.113.9"}},
			Logger: slog.New(slog.NewTextHandler(&log, nil)),
		}).Engine
		server := httptest.NewServer(middleware.RealIP(ratelimit.HTTP(engine)(ok))) //nolint:staticcheck // applications have it
		var codes []int
		for i, forged := range []string{"198.51.100.1", "198.51.100.2", "2001:db8::1", "203.0.113.9", "10.0.0.1"} {
			r, err := http.NewRequest(http.MethodGet, server.URL, http.NoBody)
			require.NoError(t, err)
			r.Header.Set("X-Real-IP", forged)
			r.Header.Set("X-Forwarded-For", fmt.Sprint("192.0.2.", i))
			res, err := server.Client().Do(r)
			require.NoError(t, err)
			require.NoError(t, res.Body.Close())
			codes = append(codes, res.StatusCode)
		}
		server.Close()
		assert.Equal(t, []int{200, 429, 429, 429, 429}, codes)
		assert.Regexp(t, `^[^\n]*level=ERROR[^\n]*RealIP[^\n]*remove that middleware[^\n]*\n$`, log.String())

		usage, err := engine.Usage(t.Context(), core.Subject{IP: netip.MustParseAddr("198.51.100.1")})
		require.NoError(t, err)
		assert.Zero(t, usage[0].Used, "the address that was forged")
	}
}

func TestBehindChisURLFormat(t *testing.T) {
	router := chi.NewRouter()
	router.Use(middleware.URLFormat, ratelimit.HTTP(engineWith(t, map[string]core.List{"POST /login": core.Use("1/minute")}), ratelimit.WithPattern(func(r *http.Request) string {
		return router.Find(chi.NewRouteContext(), r.Method, cmp.Or(chi.RouteContext(r.Context()).RoutePath, r.URL.RawPath, r.URL.Path))
	})))
	router.Post("/login", ok)
	router.Post("/{page}", ok)
	assert.Equal(t, []int{200, 429, 429}, send(router, "POST /login", "POST /login.json", "POST /login.x"))
}

func TestChisRoutesKeepAQuotaForEachMethod(t *testing.T) {
	router, mux, limit := chi.NewRouter(), http.NewServeMux(), ratelimit.Limit(engineWith(t, nil), "1/minute")
	router.With(limit).Get("/users", ok)
	router.With(limit).Post("/users", ok)
	mux.Handle("/", router)
	assert.Equal(t, []int{200, 200, 429}, send(mux, "GET /users", "POST /users", "GET /users"))
}
