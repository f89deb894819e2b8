// Package ratelimit limits requests to a Gin router.
//
//	r.Use(ratelimit.Gin(core.MustRate("100/minute")))
package ratelimit

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/adapter/httpadapter"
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

func middleware(stage *adapter.Stage, identify func(*gin.Context) core.Identity, opts []Option) gin.HandlerFunc {
	o := collect(opts)
	return func(c *gin.Context) {
		if o.body != nil {
			c.Set(bodyKey, o.body)
		}
		// HandleContext clears a Context's keys and runs the middlewares again, but it stays the same Context.
		var pass httpadapter.Pass
		err := pass.Begin(stage, c.Writer, c.Request, c, &adapter.Route{
			Pattern:  c.FullPath,
			TakesAny: func() bool { return takesAny(stage, c) },
			Param:    c.Param,
			Identity: func() core.Identity { return identify(c) },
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
