package ratelimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/labstack/echo/v5"

	"github.com/ratelimit/ratelimit/core"
	ratelimit "github.com/ratelimit/ratelimit/echo/echo5"
)

func ExampleEcho() {
	e := echo.New()
	e.Use(ratelimit.Echo(core.MustRate("1/hour")))
	e.GET("/", func(c *echo.Context) error { return c.String(http.StatusOK, "hello") })

	for range 2 {
		w := httptest.NewRecorder()
		e.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", http.NoBody))
		fmt.Println(w.Code, w.Header().Get("RateLimit-Policy"))
	}
	// Output:
	// 200 "1/hour";q=1;w=3600
	// 429 "1/hour";q=1;w=3600
}
