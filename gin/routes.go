package ratelimit

import (
	"reflect"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
)

// Verify checks the engine's rules against the router's routes. Call it after
// adding them all.
func Verify(engine *core.Engine, router *gin.Engine) error {
	var routes []string
	for _, route := range router.Routes() {
		routes = append(routes, route.Method+" "+route.Path)
	}
	return adapter.Verify(engine, routes)
}

// Gin adds a route for any method as one for each, so only the router shows which
// those are. No method of a Context gives the router away, so it is read by
// reflection. Nothing is written, and the suite's "any method" pins the layout.

var routerField, hasRouterField = reflect.TypeFor[gin.Context]().FieldByName("engine")

func takesAny(stage *adapter.Stage, c *gin.Context) bool {
	if !hasRouterField || routerField.Type != reflect.TypeFor[*gin.Engine]() {
		return false
	}
	router := reflect.ValueOf(c).Elem().FieldByIndex(routerField.Index).Elem()
	return stage.TakesAny(router.Addr(), c.FullPath(), func() []string { return routesOf(router) })
}

// routesOf lists the routes of a gin.Engine, which has a tree for each method.
func routesOf(router reflect.Value) (routes []string) {
	for _, tree := range elements(router, "trees") {
		routes = appendRoutes(routes, field(tree, "method").String(), field(tree, "root"))
	}
	return routes
}

func appendRoutes(routes []string, method string, node reflect.Value) []string {
	if len(elements(node, "handlers")) > 0 {
		routes = append(routes, method+" "+field(node, "fullPath").String())
	}
	for _, child := range elements(node, "children") {
		routes = appendRoutes(routes, method, child)
	}
	return routes
}

// field returns the zero Value for a field that another version of Gin lacks.
func field(v reflect.Value, name string) reflect.Value {
	v = reflect.Indirect(v)
	if v.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	return v.FieldByName(name)
}

// elements returns those of a field that is a slice.
func elements(v reflect.Value, name string) (all []reflect.Value) {
	if slice := field(v, name); slice.Kind() == reflect.Slice {
		for _, element := range slice.Seq2() {
			all = append(all, element)
		}
	}
	return all
}
