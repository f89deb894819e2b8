package ratelimit

import (
	"log/slog"
	"reflect"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
)

func nothing(*gin.Context) {}

// verify returns what Verify says, and what it logs, of a router with a rule for POST /api/login.
func verify(t *testing.T, build func(*gin.Engine, *core.Engine)) (logged string, err error) {
	var log strings.Builder
	engine, err := core.New(core.Config{
		Default: core.Use("100/minute"),
		Routes:  map[string]core.List{"POST /api/login": core.Use("5/minute"), "/health": core.Use("off")},
		Logger:  slog.New(slog.NewTextHandler(&log, nil)),
	})
	require.NoError(t, err)
	router := gin.New()
	router.GET("/health", nothing)
	build(router, engine)
	err = Verify(engine, router)
	return log.String(), err
}

func TestVerifyFindsARuledRouteFromBeforeUse(t *testing.T) {
	for name, build := range map[string]func(*gin.Engine, *core.Engine){
		"a route": func(r *gin.Engine, engine *core.Engine) {
			r.POST("/api/login", nothing)
			r.Use(Gin(engine))
		},
		"a group": func(r *gin.Engine, engine *core.Engine) {
			api := r.Group("/api")
			r.Use(Gin(engine))
			api.POST("/login", nothing)
		},
		"with only a Limit": func(r *gin.Engine, engine *core.Engine) {
			r.POST("/api/login", Limit(engine, "9/second"), nothing)
			r.Group("/other", Gin(engine)).GET("", nothing)
		},
		"a catch-all": func(r *gin.Engine, engine *core.Engine) {
			r.POST("/api/*rest", nothing)
			r.Use(Gin(engine))
		},
	} {
		_, err := verify(t, build)
		assert.ErrorContains(t, err, "has no middleware in front of it", name)
	}
}

func TestVerifyListsOtherRoutesFromBeforeUse(t *testing.T) {
	logged, err := verify(t, func(r *gin.Engine, engine *core.Engine) {
		r.GET("/early/:id", nothing)
		r.Use(Gin(engine))
		r.POST("/api/login", nothing)
	})
	require.NoError(t, err)
	assert.Contains(t, logged, "holds there: GET /early/:id;", "and not the route that is off")
}

func TestVerifyKnowsEitherStage(t *testing.T) {
	logged, err := verify(t, func(r *gin.Engine, engine *core.Engine) {
		r.POST("/api/login", GinAfterAuth(engine, func(*gin.Context) core.Identity { return core.Identity{} }), nothing)
		r.Group("/other", Gin(engine)).GET("", nothing)
	})
	require.NoError(t, err)
	assert.Empty(t, logged)
}

func TestVerifySaysWhatItCannotSee(t *testing.T) {
	logged, err := verify(t, func(r *gin.Engine, engine *core.Engine) {
		limit := Gin(engine)
		r.Use(func(c *gin.Context) { limit(c) })
		r.POST("/api/login", nothing)
	})
	require.NoError(t, err)
	assert.Contains(t, logged, "a function of yours may wrap it")

	_, doubt := bareRoutes(reflect.ValueOf(&struct{ forest []int }{}), []string{"GET /"})
	assert.Contains(t, doubt, "this version of Gin")
}
