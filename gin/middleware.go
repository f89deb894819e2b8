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
// ones the middleware. Verify finds those.
func Gin(engine *core.Engine, opts ...Option) gin.HandlerFunc {
	m := &middleware{stage: adapter.BeforeAuth(engine), options: collect(opts)}
	return m.chargeRules
}

// GinAfterAuth charges the policies that need an identity. Mount it after
// authentication. Without Gin in front of it, it does both stages.
func GinAfterAuth(engine *core.Engine, identify func(*gin.Context) core.Identity, opts ...Option) gin.HandlerFunc {
	m := &middleware{stage: adapter.AfterAuth(engine, identify != nil), identify: identify, options: collect(opts)}
	return m.chargeRules
}

// Limit charges more limits, given as rates or policy names, beside a handler.
// It panics on a bad one.
func Limit(engine *core.Engine, limits ...string) gin.HandlerFunc {
	m := &middleware{stage: adapter.Limit(engine, limits...)}
	return m.handle
}

type middleware struct {
	stage    *adapter.Stage
	identify func(*gin.Context) core.Identity
	options
}

// chargeRules is the handler of a stage that charges the route's rules. Verify knows it by its address.
func (m *middleware) chargeRules(c *gin.Context) { m.handle(c) }

func (m *middleware) handle(c *gin.Context) {
	if m.body != nil {
		c.Set(bodyKey, m.body)
	}
	// HandleContext clears a Context's keys and runs the middlewares again, but it stays the same Context.
	var pass httpadapter.Pass
	defer pass.Leave()
	err := pass.Begin(m.stage, c.Writer, c.Request, c, &adapter.Route{
		Pattern:  c.FullPath,
		TakesAny: func() bool { return takesAny(m.stage, c) },
		Param:    c.Param,
		Identity: func() core.Identity {
			c.Request = pass.Current()
			return m.identify(c)
		},
	})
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
