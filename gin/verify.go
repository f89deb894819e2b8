package ratelimit

import (
	"reflect"
	"slices"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
)

// Verify checks the engine's rules against the router's routes, and finds routes that
// were added before the middleware. Call it after adding them all.
func Verify(engine *core.Engine, router *gin.Engine) error {
	var routes []string
	for _, route := range router.Routes() {
		routes = append(routes, route.Method+" "+route.Path)
	}
	bare, doubt := bareRoutes(reflect.ValueOf(router), routes)
	if doubt != "" {
		engine.Config().Logger.Warn("ratelimit: Verify cannot tell which routes have the middleware, as " + doubt +
			"; check that Use is called before any route or group is added")
	}
	return adapter.Verify(engine, routes, bare...)
}

// bareRoutes returns the routes that lack the middleware, or else why that cannot be told.
func bareRoutes(router reflect.Value, routes []string) (bare []string, doubt string) {
	nodes := nodesOf(router)
	if len(nodes) != len(routes) {
		return nil, "this version of Gin keeps its routes in another way"
	}
	for _, n := range nodes {
		if !slices.ContainsFunc(n.handlers, chargesRules) {
			bare = append(bare, n.route)
		}
	}
	onTheRouter := slices.ContainsFunc(elements(router, "Handlers"), chargesRules)
	if len(bare) > 0 && len(bare) == len(nodes) && !onTheRouter {
		return nil, "it sees it on none: a function of yours may wrap it"
	}
	return bare, ""
}

// chargesRules reports whether a handler came from Gin or GinAfterAuth. All values of one
// method have the same address, whatever their receivers.
func chargesRules(handler reflect.Value) bool {
	ours := reflect.ValueOf(new(middleware).chargeRules)
	return handler.Kind() == reflect.Func && handler.Pointer() == ours.Pointer()
}
