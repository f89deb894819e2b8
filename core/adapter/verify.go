package adapter

import (
	"slices"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
)

// Include tells Verify of the chain's routes.
func (c Chain) Include(routes ...string) {
	for _, route := range routes {
		c.mounts.Routes.Store(route, true)
	}
}

// Verify checks the rules against a router's routes, each a pattern with or
// without a method, as in "GET /users/:id". It returns core.Mistakes for a rule
// that matches none, and for after-auth policies that no middleware will charge.
// It logs the configuration's warnings.
//
// bare lists those of the routes that are known to have no middleware in front of them.
// One that a rule limits is a mistake, and the others are a warning.
func Verify(engine *core.Engine, routes []string, bare ...string) error {
	e := opaque.Engine(engine)
	v := verification{set: e.Rules()}
	v.addBare(bare, "call Use before adding a route or a group")
	v.addChain("HTTP requests", &e.Mounts.HTTP, routes)
	for name, chain := range e.Mounts.Chains {
		included := routesOf(chain)
		if chain.Count.Load() == 0 {
			v.addBare(included, "mount the interceptor for "+name)
		}
		v.addChain(name, chain, included)
	}

	mistakes, warnings := v.set.UnusedRules(v.routes)
	mistakes = append(mistakes, v.mistakes...)
	if v.hasAfterAuth {
		mistakes = append(mistakes, v.countByAddress...)
	} else {
		mistakes = append(mistakes, v.set.WithoutAfterAuth(e.MountedLimits())...)
	}
	for _, warning := range slices.Concat(v.set.Warnings(), warnings, v.warnings) {
		e.Log.Warn("ratelimit: " + warning.String())
	}
	if len(mistakes) == 0 {
		return nil
	}
	return mistakes
}

// verification gathers what Verify finds in each chain.
type verification struct {
	set                *rules.Set
	routes             []string
	mistakes, warnings api.Mistakes
	// hasAfterAuth says that some chain has that stage. countByAddress is about those that lack it.
	hasAfterAuth   bool
	countByAddress api.Mistakes
}

func (v *verification) addBare(routes []string, fix string) {
	mistakes, warnings := v.set.BareRoutes(routes, fix)
	v.mistakes = append(v.mistakes, mistakes...)
	v.warnings = append(v.warnings, warnings...)
}

func (v *verification) addChain(name string, chain *engine.Chain, routes []string) {
	v.routes = append(v.routes, routes...)
	if chain.AfterAuth.Load() {
		v.hasAfterAuth = true
	} else if chain.BeforeAuth.Load() {
		v.countByAddress = append(v.countByAddress, v.set.AfterAuthOn(routes, name)...)
	}
}

func routesOf(chain *engine.Chain) (routes []string) {
	for route := range chain.Routes.Range {
		routes = append(routes, route.(string))
	}
	slices.Sort(routes)
	return routes
}
