package beside

import (
	"errors"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/gin-contrib/cors"
	"github.com/gin-contrib/gzip"
	"github.com/gin-contrib/timeout"
	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	ratelimit "github.com/ratelimit/ratelimit/gin"
)

// statusError is what a handler leaves for answerErrors.
type statusError int

func (e statusError) Error() string { return http.StatusText(int(e)) }

func answerErrors(c *gin.Context) {
	c.Next()
	if len(c.Errors) == 0 {
		return
	}
	if status, ok := errors.AsType[statusError](c.Errors.Last()); ok {
		c.String(int(status), status.Error())
	}
}

func buildGin(a *app, other gin.HandlerFunc, at place) http.Handler {
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.Use(answerErrors)
	router.Use(chain(ratelimit.Gin(a.engine), ratelimit.GinAfterAuth(a.engine, func(*gin.Context) core.Identity { return ann }), other, at)...)
	for _, path := range []string{"/login", "/slot", "/api"} {
		router.POST(path, func(c *gin.Context) {
			switch status, way := a.serve(c.Request); {
			case way == bare:
				c.Status(status)
			case way == asError && status != http.StatusOK:
				_ = c.Error(statusError(status))
			default:
				c.JSON(status, "some text")
			}
		})
	}
	return router
}

func TestGin(t *testing.T) {
	testBeside(t, map[string]func() gin.HandlerFunc{
		"BasicAuth":           always(gin.BasicAuth(gin.Accounts{"ann": "secret"})),
		"Logger":              always(gin.LoggerWithWriter(io.Discard)),
		"Recovery":            gin.Recovery,
		"cors":                cors.Default,
		"gzip":                always(gzip.Gzip(gzip.BestSpeed)),
		"gzip of long bodies": always(gzip.Gzip(gzip.BestSpeed, gzip.WithMinLength(1<<10))),
		"timeout":             func() gin.HandlerFunc { return timeout.New(timeout.WithTimeout(time.Minute)) },
	}, buildGin)
}
