package main

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/ratelimit/ratelimit/core"
	ratelimit "github.com/ratelimit/ratelimit/echo"
)

func onEcho(engine *core.Engine) (http.Handler, error) {
	e := echo.New()
	e.Use(ratelimit.Echo(engine))

	e.GET("/ping", func(c echo.Context) error { return c.String(http.StatusOK, "pong\n") })
	e.GET("/healthz", func(c echo.Context) error { return c.String(http.StatusOK, "ok\n") })
	e.GET("/users/:id", func(c echo.Context) error { return c.String(http.StatusOK, "user "+c.Param("id")+"\n") })
	e.POST("/login", func(c echo.Context) error { return c.NoContent(loginStatus(c.Request())) })
	e.Any("/admin/:token", echo.WrapHandler(adminPage(engine)))

	auth := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			if identify(c.Request()).ID == "" {
				return echo.ErrUnauthorized
			}
			return next(c)
		}
	}
	api := e.Group("/api", auth, ratelimit.EchoAfterAuth(engine, func(c echo.Context) core.Identity { return identify(c.Request()) }))
	api.GET("/me", func(c echo.Context) error { return c.String(http.StatusOK, "you are "+identify(c.Request()).ID+"\n") })
	api.POST("/export", func(c echo.Context) error { return c.NoContent(http.StatusAccepted) }, ratelimit.Limit(engine, "2/hour"))

	return e, ratelimit.Verify(engine, e)
}
