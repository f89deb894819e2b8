package adapter

import (
	"slices"
	"strings"
)

// usualMethods are those that a route has if it was added for any.
var usualMethods = []string{"GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"}

// TakesAny serves Route.TakesAny for a router that adds a route for any method as
// one for each. routes lists them all as for Verify; it is called once per router,
// which is known by its address.
func (s *Stage) TakesAny(router uintptr, pattern string, routes func() []string) bool {
	routers := &s.engine.Mounts().Routers
	cached, _ := routers.Load(router)
	known, _ := cached.(map[string]bool)
	takesAny, listed := known[pattern]
	if listed {
		return takesAny
	}
	methods := map[string][]string{pattern: nil}
	for _, route := range routes() {
		method, path, _ := strings.Cut(route, " ")
		methods[path] = append(methods[path], method)
	}
	known = make(map[string]bool, len(methods))
	for path, has := range methods {
		known[path] = !slices.ContainsFunc(usualMethods, func(method string) bool { return !slices.Contains(has, method) })
	}
	routers.Store(router, known)
	return known[pattern]
}
