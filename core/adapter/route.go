package adapter

import (
	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/message"
	"github.com/ratelimit/ratelimit/core/internal/deciding/route"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// Route is what only the framework knows of a request. Begin calls the functions only
// if it needs them, and keeps none.
type Route struct {
	// Pattern returns the router's path pattern, such as "/users/:id", or "".
	Pattern func() string
	// TakesAny reports whether the router shows that the route takes any method. It may be nil.
	TakesAny func() bool
	// Param returns a decoded path parameter. It may be nil.
	Param func(name string) string
	// Prefix returns what was stripped from the URL's path. It may be nil.
	Prefix func() string
	// SameExchange reports whether an earlier Exchange, still under way, is this request's.
	// If it is nil, the two are compared with ==.
	SameExchange func(earlier Exchange) bool
	// Identity is called by the after-auth stage.
	Identity func() core.Identity
}

// policies finds the request's policies: by the router's pattern, or else by the path.
func (rt *Route) policies(set *rules.Set, m api.Message) *rules.RoutePolicies {
	method := route.MethodOf(m.Method())
	if prefix := rt.prefix(); prefix != "" {
		if policies := set.ByPath(method, prefix, m.URL(), ""); policies != set.Unmatched {
			return policies
		}
	}
	return set.ByRequest(method, rt.Pattern(), m.URL, rt.takesAny)
}

// routedPolicies returns the policies of the route that the router names, or nil.
func (rt *Route) routedPolicies(set *rules.Set, m api.Message) *rules.RoutePolicies {
	policies := set.ByPattern(route.MethodOf(m.Method()), rt.Pattern())
	if policies == nil || rt.prefix() != "" {
		return nil
	}
	return policies.ForRoute(rt.takesAny)
}

// param returns the value of a path parameter that a key names. rule may be nil.
func (rt *Route) param(m api.Message, e *rules.Endpoint, rule *rules.RouteRule, name string) string {
	// The rule and the router may have different names for one segment.
	if rule != nil && e.Routed {
		if i := rule.Pattern.Position(name); i >= 0 {
			segment := e.Pattern.Segments[i]
			if !segment.Param {
				return segment.Text
			}
			name = segment.Text
		}
	}
	if rt.Param != nil {
		if value := rt.Param(name); value != "" {
			return e.Pattern.WithoutVerb(name, value)
		}
	}
	return message.PathParam(m.URL(), rt.prefix(), e.Pattern, name)
}

func (rt *Route) sameExchange(earlier, this Exchange) bool {
	if rt.SameExchange != nil {
		return rt.SameExchange(earlier)
	}
	return this != nil && this == earlier
}

func (rt *Route) takesAny() bool { return rt.TakesAny != nil && rt.TakesAny() }

func (rt *Route) prefix() string {
	if rt.Prefix == nil {
		return ""
	}
	return rt.Prefix()
}
