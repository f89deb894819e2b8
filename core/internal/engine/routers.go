package engine

import (
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
)

// maxRouters bounds those that are kept, for a service that rebuilds its router as it runs.
const maxRouters = 32

// usualMethods are those that a route has if it was added for any.
var usualMethods = []string{"GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"}

// Routers remembers which of a router's patterns take any method, as listing its
// routes is too slow for every request. The zero value is empty.
type Routers struct {
	// known has the latest first, and is replaced whole.
	known atomic.Pointer[[]router]
}

type router struct {
	// pointer keeps the router from being collected, so no other can be taken for it.
	pointer  reflect.Value
	takesAny map[string]bool
}

// TakesAny reports whether a router has a pattern for every usual method. routes lists
// them as in "GET /users/:id". It is called for a router or a pattern that is new.
func (rs *Routers) TakesAny(pointer reflect.Value, pattern string, routes func() []string) bool {
	var known []router
	if list := rs.known.Load(); list != nil {
		known = *list
	}
	isIt := func(r router) bool { return r.pointer.Equal(pointer) }
	if i := slices.IndexFunc(known, isIt); i >= 0 {
		if takesAny, listed := known[i].takesAny[pattern]; listed {
			return takesAny
		}
	}

	read := router{pointer: pointer, takesAny: readRoutes(routes(), pattern)}
	others := slices.DeleteFunc(slices.Clone(known), isIt)
	latest := append([]router{read}, others[:min(len(others), maxRouters-1)]...)
	rs.known.Store(&latest) // of two at once one is lost, and read again
	return read.takesAny[pattern]
}

// readRoutes tells for each path, and for one more that may have no route, whether it takes any method.
func readRoutes(routes []string, asked string) map[string]bool {
	methods := map[string][]string{asked: nil}
	for _, route := range routes {
		method, path, _ := strings.Cut(route, " ")
		methods[path] = append(methods[path], method)
	}
	takesAny := make(map[string]bool, len(methods))
	for path, has := range methods {
		lacks := func(method string) bool { return !slices.Contains(has, method) }
		takesAny[path] = !slices.ContainsFunc(usualMethods, lacks)
	}
	return takesAny
}
