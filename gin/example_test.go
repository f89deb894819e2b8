package ratelimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	ratelimit "github.com/ratelimit/ratelimit/gin"
)

func ExampleGin() {
	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.Use(ratelimit.Gin(core.MustRate("1/hour")))
	r.GET("/", func(c *gin.Context) { c.String(http.StatusOK, "hello") })

	for range 2 {
		w := httptest.NewRecorder()
		r.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", http.NoBody))
		fmt.Println(w.Code, w.Header().Get("RateLimit-Policy"))
	}
	// Output:
	// 200 "1/hour";q=1;w=3600
	// 429 "1/hour";q=1;w=3600
}
