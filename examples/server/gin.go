package main

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	ratelimit "github.com/ratelimit/ratelimit/gin"
)

func onGin(engine *core.Engine) (http.Handler, error) {
	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.Use(gin.Recovery(), ratelimit.Gin(engine))

	r.GET("/ping", func(c *gin.Context) { c.String(http.StatusOK, "pong\n") })
	r.GET("/healthz", func(c *gin.Context) { c.String(http.StatusOK, "ok\n") })
	r.GET("/users/:id", func(c *gin.Context) { c.String(http.StatusOK, "user %s\n", c.Param("id")) })
	r.POST("/login", func(c *gin.Context) { c.Status(loginStatus(c.Request)) })
	r.Any("/admin/:token", gin.WrapH(adminPage(engine)))

	auth := func(c *gin.Context) {
		if identify(c.Request).ID == "" {
			c.AbortWithStatus(http.StatusUnauthorized)
		}
	}
	api := r.Group("/api", auth, ratelimit.GinAfterAuth(engine, func(c *gin.Context) core.Identity { return identify(c.Request) }))
	api.GET("/me", func(c *gin.Context) { c.String(http.StatusOK, "you are %s\n", identify(c.Request).ID) })
	api.POST("/export", ratelimit.Limit(engine, "2/hour"), func(c *gin.Context) { c.Status(http.StatusAccepted) })

	return r, ratelimit.Verify(engine, r)
}
