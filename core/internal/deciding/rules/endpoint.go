package rules

import (
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/route"
)

// Unmatched labels the one endpoint of all requests that match no route or rule.
const Unmatched = "unmatched"

// Endpoint is a route, or a rule where the router names no route.
type Endpoint struct {
	// ID is the endpoint's part in the names of its counters.
	ID      uint64
	Label   string
	Pattern route.Pattern
	// Routed says that the router chose it.
	Routed bool
	// OneMethod says that it is one method of one route.
	OneMethod bool
	// AllMethods is a routed endpoint again, for a limit with one quota for every method.
	AllMethods *Endpoint
	// PerMethod has, in such an AllMethods, the IDs of the route's single methods.
	PerMethod []uint64
}

// NoEndpoint is where calls from outside middleware count.
var NoEndpoint = NewEndpoint("")

// NewEndpoint returns an endpoint that has no pattern.
func NewEndpoint(label string) *Endpoint { return &Endpoint{ID: key.Fingerprint(label), Label: label} }

// EndpointOf returns a pattern's endpoint.
func EndpointOf(p route.Pattern) *Endpoint {
	return &Endpoint{
		ID:        key.Fingerprint(p.Shape()),
		Label:     p.String(),
		Pattern:   p,
		OneMethod: p.Method != route.AnyMethod && !p.Prefix,
	}
}

// routedEndpoint returns the endpoint of a route and a method.
func routedEndpoint(p route.Pattern) *Endpoint {
	idWith := func(method route.Method) uint64 {
		variant := p
		variant.Method = method
		return key.Fingerprint(variant.Shape())
	}
	e := EndpointOf(p)
	e.Routed = true
	e.AllMethods = &Endpoint{ID: idWith(route.AnyMethod), Label: e.Label, Pattern: p, Routed: true}
	for method := range route.AnyMethod {
		e.AllMethods.PerMethod = append(e.AllMethods.PerMethod, idWith(method))
	}
	return e
}

// RoutePolicies is what the middlewares charge for the requests of one endpoint.
type RoutePolicies struct {
	Endpoint *Endpoint
	// All is Before and After together, in the order listed.
	All, Before, After []Binding
	// SafetyNets stand in for those of After that the route's own rule names.
	// UntilAuth is Before and SafetyNets.
	SafetyNets, UntilAuth []Binding
	// Off says that the configuration spares the endpoint, and has not just left it out.
	Off bool
	// OnAnyMethod is the policies if the route takes any method, or nil if they are the same.
	OnAnyMethod *RoutePolicies
}

func newRoutePolicies(e *Endpoint, list []Binding) *RoutePolicies {
	l := &RoutePolicies{Endpoint: e, All: list}
	for _, b := range list {
		if !b.Policy.AfterAuth {
			l.Before = append(l.Before, b)
			continue
		}
		l.After = append(l.After, b)
		if net := b.Policy.safetyNet; net != nil && b.InOwnRule() {
			// A cost that only a plan affords must not shut everyone out.
			l.SafetyNets = append(l.SafetyNets, Binding{Policy: net, Cost: min(b.Cost, net.Base.Rule.Capacity), Endpoint: b.Endpoint})
		}
	}
	l.UntilAuth = slices.Concat(l.Before, l.SafetyNets)
	return l
}

// ForRoute gives all the methods of a route one quota, if the route takes any.
func (l *RoutePolicies) ForRoute(takesAny func() bool) *RoutePolicies {
	if l.OnAnyMethod != nil && takesAny() {
		return l.OnAnyMethod
	}
	return l
}

// union returns a new list with each policy once, at its highest cost.
func union(a, b []Binding) []Binding {
	list := slices.Clone(a)
	for _, next := range b {
		if i := slices.IndexFunc(list, func(other Binding) bool { return other.Policy.Is(next.Policy) }); i < 0 {
			list = append(list, next)
		} else if next.Cost > list[i].Cost {
			list[i].Cost = next.Cost
			list[i].OwnCost = true
		}
	}
	return list
}
