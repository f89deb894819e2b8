package ratelimit_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/limittest"
	ratelimit "github.com/ratelimit/ratelimit/gin"
)

func init() { gin.SetMode(gin.ReleaseMode) }

func build(app limittest.App) (http.Handler, error) {
	r := gin.New()
	var opts []ratelimit.Option
	if app.Body != "" {
		opts = append(opts, ratelimit.WithBody(func(c *gin.Context, _ core.Decision) { _, _ = c.Writer.WriteString(app.Body) }))
	}
	first := ratelimit.Gin(app.Engine, opts...)
	for range app.Mounts {
		r.Use(first)
	}
	for _, route := range app.Routes {
		var chain []gin.HandlerFunc
		if route.Auth {
			chain = append(chain, authenticate(app), ratelimit.GinAfterAuth(app.Engine, func(c *gin.Context) core.Identity { return app.Identify(c.Request) }))
		}
		for _, limit := range route.Limits {
			chain = append(chain, ratelimit.Limit(app.Engine, limit))
		}
		chain = append(chain, func(c *gin.Context) {
			route.Handle(limittest.Exchange{
				Writer:   c.Writer,
				Request:  c.Request,
				ClientIP: func() netip.Addr { return ratelimit.ClientIP(app.Engine, c) },
				Overage:  func() []core.Quota { return ratelimit.Overage(c) },
				Settle:   func(cost int64) error { return ratelimit.Settle(c, cost) },
				Reject:   func(d core.Decision) { ratelimit.Reject(c, d) },
				HandOver: func(next *http.Request) { c.Request = next; r.HandleContext(c) },
			})
		})
		if path := strings.NewReplacer("{", ":", "}", "", "*", "*rest").Replace(route.Path); route.Method == "" {
			r.Any(path, chain...)
		} else {
			for _, method := range route.Methods() {
				r.Handle(method, path, chain...)
			}
		}
	}
	return r, ratelimit.Verify(app.Engine, r)
}

func authenticate(app limittest.App) gin.HandlerFunc {
	return func(c *gin.Context) {
		if r, status := app.Authenticate(c.Request); r != nil {
			c.Request = r
		} else {
			c.AbortWithStatus(status)
		}
	}
}

func TestSuite(t *testing.T) { limittest.TestAdapter(t, build) }

func get(h http.Handler, paths ...string) (codes []int) {
	for _, path := range paths {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, http.NoBody))
		codes = append(codes, w.Code)
	}
	return codes
}

func TestHandleContextChargesOnceAndMeetsTheNewRule(t *testing.T) {
	r := gin.New()
	r.Use(ratelimit.Gin(limittest.FromConfig(t, core.Config{
		Default: core.Use("4/minute"),
		Routes:  map[string]core.List{"/new": core.Use("default", "2/hour")},
	}).Engine))
	r.GET("/new", func(*gin.Context) {})
	r.GET("/ping", func(*gin.Context) {})
	r.GET("/old", func(c *gin.Context) {
		c.Request.URL.Path = "/new"
		r.HandleContext(c)
	})
	assert.Equal(t, []int{200, 200, 429, 200, 429}, get(r, "/old", "/old", "/old", "/ping", "/ping"))
}

func TestErrorAnsweredFurtherOutCountsAsItsStatus(t *testing.T) {
	r := gin.New()
	r.Use(func(c *gin.Context) {
		if c.Next(); len(c.Errors) > 0 {
			c.String(map[string]int{"/login": 401, "/typo": 400}[c.FullPath()], "no")
		}
	})
	r.Use(ratelimit.Gin(limittest.FromConfig(t, core.Config{Default: core.List{{Rate: "1/minute", CountStatus: []string{"401"}}}}).Engine))
	r.GET("/login", func(c *gin.Context) { _ = c.Error(errors.New("wrong password")) })
	r.GET("/typo", func(c *gin.Context) { _ = c.Error(errors.New("no name")) })
	assert.Equal(t, []int{400, 400, 401, 429}, get(r, "/typo", "/typo", "/login", "/login"))
}

func TestBugReachesTheErrorMiddleware(t *testing.T) {
	cause := errors.New("no key")
	r := gin.New()
	r.Use(func(c *gin.Context) {
		c.Next()
		assert.ErrorIs(t, c.Errors.Last(), cause)
		assert.False(t, c.Writer.Written())
	})
	r.Use(ratelimit.Gin(limittest.FromConfig(t, core.Config{
		Default: core.List{{Rate: "1/minute", KeyFunc: func(core.Request) (string, error) { return "", cause }}},
	}).Engine))
	assert.Equal(t, []int{500}, get(r, "/"))
}

func TestHandleContextFromAFallbackChargesTheFirstStageOnce(t *testing.T) {
	engine := limittest.FromConfig(t, core.Config{Default: core.Use("2/minute")}).Engine
	r := gin.New()
	r.Use(ratelimit.Gin(engine), func(c *gin.Context) {
		c.Next()
		if c.FullPath() == "/old" {
			c.Request.URL.Path = "/new"
			r.HandleContext(c)
		}
	})
	r.GET("/old", ratelimit.Limit(engine, "9/hour"), func(*gin.Context) {})
	r.GET("/new", ratelimit.Limit(engine, "9/day"), func(*gin.Context) {})
	assert.Equal(t, []int{200, 200, 429}, get(r, "/old", "/old", "/old"))
}
