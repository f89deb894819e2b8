package ratelimit

import (
	"reflect"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core/adapter"
)

// Gin adds a route for any method as one for each, and does not tell which handlers a route
// has. No method of a Context even gives the router away. So all that is read by reflection.
// Nothing is written, and tests pin the layout.

// node is a route in one of Gin's trees.
type node struct {
	route    string
	handlers []reflect.Value
}

var routerField, hasRouterField = reflect.TypeFor[gin.Context]().FieldByName("engine")

func takesAny(stage *adapter.Stage, c *gin.Context) bool {
	if !hasRouterField || routerField.Type != reflect.TypeFor[*gin.Engine]() {
		return false
	}
	router := reflect.ValueOf(c).Elem().FieldByIndex(routerField.Index).Elem()
	return stage.TakesAny(router.Addr(), c.FullPath(), func() []string { return routesOf(router) })
}

func routesOf(router reflect.Value) (routes []string) {
	for _, n := range nodesOf(router) {
		routes = append(routes, n.route)
	}
	return routes
}

// nodesOf lists the routes of a gin.Engine, which has a tree for each method.
func nodesOf(router reflect.Value) (nodes []node) {
	for _, tree := range elements(router, "trees") {
		nodes = appendNodes(nodes, field(tree, "method").String(), field(tree, "root"))
	}
	return nodes
}

func appendNodes(nodes []node, method string, tree reflect.Value) []node {
	if handlers := elements(tree, "handlers"); len(handlers) > 0 {
		nodes = append(nodes, node{route: method + " " + field(tree, "fullPath").String(), handlers: handlers})
	}
	for _, child := range elements(tree, "children") {
		nodes = appendNodes(nodes, method, child)
	}
	return nodes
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
