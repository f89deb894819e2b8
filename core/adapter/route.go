package adapter

import (
	"net/http"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/fromhttp"
	"github.com/ratelimit/ratelimit/core/internal/deciding/route"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// Route is what an adapter knows of a request. Begin calls the functions only if
// it needs them, and keeps none.
type Route struct {
	// Pattern returns the router's path pattern, such as "/users/:id", or "".
	Pattern func() string
	// TakesAny reports whether the router shows that the route takes any method. It may be nil.
	TakesAny func() bool
	// Param returns a decoded path parameter. It may be nil.
	Param func(name string) string
	// Prefix returns what was stripped from the URL's path. It may be nil.
	Prefix func() string
	// Identity is called by the after-auth stage.
	Identity func() core.Identity
	// Exchange is for a framework that can send one request through a middleware
	// twice: the address of something that is the request's own while it runs.
	Exchange uintptr
}

// limits finds the request's limits: by the router's pattern, or else by the path.
func (rt *Route) limits(set *rules.Set, r *http.Request) *rules.RouteLimits {
	method := route.MethodOf(r.Method)
	if prefix := rt.prefix(); prefix != "" {
		if limits := set.ByPath(method, prefix, r.URL, ""); limits != set.Unmatched {
			return limits
		}
	}
	pattern := rt.Pattern()
	if limits := set.ByPattern(method, pattern); limits != nil {
		return rt.byMethods(limits)
	}
	return set.ByPath(method, "", r.URL, pattern)
}

// routed returns the limits of the route that the router names, or nil.
func (rt *Route) routed(set *rules.Set, r *http.Request) *rules.RouteLimits {
	if limits := set.ByPattern(route.MethodOf(r.Method), rt.Pattern()); limits != nil && rt.prefix() == "" {
		return rt.byMethods(limits)
	}
	return nil
}

func (rt *Route) byMethods(limits *rules.RouteLimits) *rules.RouteLimits {
	if limits.OnAnyMethod != nil && rt.takesAny() {
		return limits.OnAnyMethod
	}
	return limits
}

func (rt *Route) takesAny() bool { return rt.TakesAny != nil && rt.TakesAny() }

// value returns a part of a key that only the request or its route has.
func (rt *Route) value(r *http.Request, e *rules.Endpoint, rule *rules.Rule, part key.Part) string {
	if part.Kind != key.Param {
		return fromhttp.Value(r, part)
	}
	// The rule and the router may have different names for a parameter.
	name := part.Name
	if rule != nil && e.Routed {
		if i := rule.Pattern.Position(name); i >= 0 && e.Pattern.Segments[i].Param {
			name = e.Pattern.Segments[i].Text
		} else if i >= 0 {
			return e.Pattern.Segments[i].Text
		}
	}
	if rt.Param != nil {
		if value := rt.Param(name); value != "" {
			return value
		}
	}
	return fromhttp.ValueByPath(r, rt.prefix(), e, key.Part{Kind: key.Param, Name: name})
}

func (rt *Route) prefix() string {
	if rt.Prefix == nil {
		return ""
	}
	return rt.Prefix()
}
