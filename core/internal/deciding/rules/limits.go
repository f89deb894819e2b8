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
	ID      uint64
	Label   string
	Pattern route.Pattern
	// Routed says that the router chose it.
	Routed bool
	// AllMethods is a routed endpoint again, for a limit with one quota for every
	// method. Its Formerly are the IDs under which format 1 counted each apart.
	AllMethods *Endpoint
	Formerly   []uint64
}

// NoEndpoint is where calls from outside middleware count.
var NoEndpoint = NewEndpoint("")

// NewEndpoint returns an endpoint that has no pattern.
func NewEndpoint(label string) *Endpoint { return &Endpoint{ID: key.Fingerprint(label), Label: label} }

// EndpointOf returns a pattern's endpoint.
func EndpointOf(p route.Pattern) *Endpoint {
	return &Endpoint{ID: key.Fingerprint(p.Shape()), Label: p.String(), Pattern: p}
}

// routedEndpoint returns the endpoint of a route and a method.
func routedEndpoint(p route.Pattern) *Endpoint {
	e := EndpointOf(p)
	e.Routed = true
	all := *e
	for p.Method = 0; p.Method < route.AnyMethod; p.Method++ {
		all.Formerly = append(all.Formerly, key.Fingerprint(p.Shape()))
	}
	all.ID, e.AllMethods = key.Fingerprint(p.Shape()), &all
	return e
}

// RouteLimits is what the middlewares charge for the requests of one endpoint.
type RouteLimits struct {
	Endpoint *Endpoint
	// All is Before and After together, in the order listed.
	All, Before, After []Binding
	// SafetyNets stand in for those of After that the route's own rule names.
	// UntilAuth is Before and SafetyNets.
	SafetyNets, UntilAuth []Binding
	// Off says that the configuration spares the endpoint, and has not just left it out.
	Off bool
	// OnAnyMethod is the limits if the route takes any method, or nil if they are the same.
	OnAnyMethod *RouteLimits
}

func newRouteLimits(e *Endpoint, list []Binding) *RouteLimits {
	l := &RouteLimits{Endpoint: e, All: list}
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

// union returns a new list with each policy once, at its highest cost.
func union(a, b []Binding) []Binding {
	list := slices.Clone(a)
	for _, next := range b {
		if i := slices.IndexFunc(list, func(other Binding) bool { return other.Policy.Is(next.Policy) }); i < 0 {
			list = append(list, next)
		} else if next.Cost > list[i].Cost {
			list[i].Cost, list[i].OwnCost = next.Cost, true
		}
	}
	return list
}
