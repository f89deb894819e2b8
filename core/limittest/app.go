package limittest

import (
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
)

// Adapter builds an App on a framework. It returns the handler, and the result
// of the adapter's Verify.
type Adapter func(app App) (handler http.Handler, verified error)

// App is a service for an Adapter to build.
type App struct {
	Engine *core.Engine
	// Mounts is how often the same first middleware goes in front of all routes.
	Mounts int
	// Body, if not empty, is what the first middleware's WithBody writes.
	Body   string
	Routes []Route
	// Authenticate returns the request to go on with, or else the status to answer.
	Authenticate func(*http.Request) (next *http.Request, status int)
	// Identify is the after-auth middleware's function.
	Identify func(*http.Request) core.Identity
}

// Route is one route of an App.
type Route struct {
	// Method is empty for a route that takes any. Path is literal but for {name} segments and a final /*.
	Method, Path string
	// Auth puts the route behind a middleware that calls Authenticate, and then
	// behind the after-auth middleware.
	Auth bool
	// Limits has one Limit middleware for each entry, in order.
	Limits []string
	Handle func(Exchange)
}

// Methods returns the methods to register, unless it takes any: GET brings HEAD with it.
func (r Route) Methods() []string {
	if r.Method == http.MethodGet {
		return []string{http.MethodGet, http.MethodHead}
	}
	return []string{r.Method}
}

// Exchange is a request in a handler, with the adapter's helpers bound to it.
type Exchange struct {
	Writer   http.ResponseWriter
	Request  *http.Request
	ClientIP func() netip.Addr
	Settle   func(cost int64) error
	Overage  func() []core.Quota
	Reject   func(core.Decision)
	// HandOver routes a request anew within this exchange, as Gin's HandleContext
	// does. It is nil on a framework that cannot.
	HandOver func(*http.Request)
}

func identify(r *http.Request) core.Identity {
	id := core.Identity{ID: r.Header.Get("Test-User"), Plan: r.Header.Get("Test-Plan")}
	if org := r.Header.Get("Test-Org"); org != "" {
		id.Attrs = map[string]string{"org": org}
	}
	return id
}

func authenticate(r *http.Request) (*http.Request, int) {
	if identify(r).ID == "" {
		return nil, http.StatusUnauthorized
	}
	return r, 0
}

// exampleApp is the app that the worked examples describe.
func exampleApp(engine *core.Engine) App {
	routes := []Route{
		{Method: "GET", Path: "/ping"},
		{Method: "GET", Path: "/users/{id}"},
		{Method: "GET", Path: "/users/me"},
		{Method: "POST", Path: "/login"},
		{Method: "GET", Path: "/admin/users"},
		{Method: "GET", Path: "/admin/logs"},
		{Method: "GET", Path: "/files/*"},
		{Method: "GET", Path: "/search", Limits: []string{"2/minute"}},
		{Method: "GET", Path: "/nested", Limits: []string{"3/minute", "2/minute"}},
		{Method: "GET", Path: "/api/me", Auth: true},
		{Method: "POST", Path: "/api/export", Auth: true},
		{Path: "/any"},
		{Path: "/any/limit", Limits: []string{"2/minute"}},
	}
	if _, defined := engine.Config().Policies["report"]; defined {
		routes = append(routes, Route{Method: "GET", Path: "/api/report", Auth: true, Limits: []string{"report"}})
	}
	for i := range routes {
		routes[i].Handle = replyAsTold
	}
	return App{Engine: engine, Mounts: 1, Routes: routes, Authenticate: authenticate, Identify: identify}
}

func replyAsTold(x Exchange) {
	status, err := strconv.Atoi(x.Request.Header.Get("Test-Reply"))
	if err != nil {
		status = http.StatusOK
	}
	if cost, err := strconv.ParseInt(x.Request.Header.Get("Test-Settle"), 10, 64); err == nil && x.Settle(cost) != nil {
		status = http.StatusBadGateway
	}
	x.Writer.WriteHeader(status)
}

// plainAdapter lets the store suite run the examples without a framework.
func plainAdapter(app App) (http.Handler, error) {
	mux := http.NewServeMux()
	for _, route := range app.Routes {
		var h http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			route.Handle(Exchange{Writer: w,
				Request: r,
				Settle:  func(cost int64) error { return adapter.Settle(r.Context(), cost) },
				Overage: func() []core.Quota { return adapter.Overage(r.Context()) },
			})
		})
		for _, limit := range slices.Backward(route.Limits) {
			h = refadapter.Wrap(adapter.Limit(app.Engine, limit), mux, nil, h)
		}
		if route.Auth {
			h = behindAuthentication(app, refadapter.Wrap(adapter.AfterAuth(app.Engine, true), mux, app.Identify, h))
		}
		mux.Handle(route.Method+" "+strings.Replace(route.Path, "*", "{rest...}", 1), h)
	}
	return refadapter.Wrap(adapter.BeforeAuth(app.Engine), mux, nil, mux), nil
}

func behindAuthentication(app App, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r, status := app.Authenticate(r); r != nil {
			next.ServeHTTP(w, r)
		} else {
			w.WriteHeader(status)
		}
	})
}
