// Package ratelimit limits requests to a Gin router.
//
//	r.Use(ratelimit.Gin(core.MustRate("100/minute")))
package ratelimit

import (
	"net/http"
	"reflect"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
)

// Gin charges the policies that need no identity. Mount it before
// authentication, and before adding routes and groups: Gin does not give earlier
// ones the middleware.
func Gin(engine *core.Engine, opts ...Option) gin.HandlerFunc {
	return middleware(adapter.BeforeAuth(engine), nil, opts)
}

// GinAfterAuth charges the policies that need an identity. Mount it after
// authentication. Without Gin in front of it, it does both stages.
func GinAfterAuth(engine *core.Engine, identify func(*gin.Context) core.Identity, opts ...Option) gin.HandlerFunc {
	return middleware(adapter.AfterAuth(engine, identify != nil), identify, opts)
}

// Limit charges more limits, given as rates or policy names, beside a handler.
// It panics on a bad one.
func Limit(engine *core.Engine, limits ...string) gin.HandlerFunc {
	return middleware(adapter.Limit(engine, limits...), nil, nil)
}

// Verify checks the engine's rules against the router's routes. Call it after
// adding them all.
func Verify(engine *core.Engine, router *gin.Engine) error {
	return adapter.Verify(engine, routesOf(router))
}

func routesOf(router *gin.Engine) (routes []string) {
	for _, route := range router.Routes() {
		routes = append(routes, route.Method+" "+route.Path)
	}
	return routes
}

// routerField is where a Context keeps its router, which no method gives away.
// It is only read, and the suite's "any method" pins it.
var routerField, hasRouterField = reflect.TypeFor[gin.Context]().FieldByName("engine")

func takesAny(stage *adapter.Stage, c *gin.Context) bool {
	if !hasRouterField || routerField.Type != reflect.TypeFor[*gin.Engine]() {
		return false
	}
	field := reflect.ValueOf(c).Elem().FieldByIndex(routerField.Index)
	return stage.TakesAny(field.Pointer(), c.FullPath(), func() []string { return routesOf((*gin.Engine)(field.UnsafePointer())) })
}

func middleware(stage *adapter.Stage, identify func(*gin.Context) core.Identity, opts []Option) gin.HandlerFunc {
	stage.SetsExchange()
	o := collect(opts)
	return func(c *gin.Context) {
		if o.body != nil {
			c.Set(bodyKey, o.body)
		}
		var pass adapter.Pass
		err := stage.Begin(&pass, c.Writer, c.Request, &adapter.Route{
			Pattern:  c.FullPath,
			TakesAny: func() bool { return takesAny(stage, c) },
			Param:    c.Param,
			Identity: func() core.Identity { return identify(c) },
			Exchange: reflect.ValueOf(c).Pointer(), // HandleContext runs the middleware again
		})
		defer pass.Leave()
		c.Request = pass.Request
		switch {
		case err != nil:
			// Not AbortWithError: it sends the headers before an error handler can.
			_ = c.Error(err)
			c.Status(http.StatusInternalServerError)
			c.Abort()
		case pass.Rejected():
			Reject(c, pass.Decision())
		case pass.Ending != nil:
			runToEnd(c, pass.Ending)
		default:
			c.Next()
		}
	}
}
