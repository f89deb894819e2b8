package beside

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/limittest"
	onEcho "github.com/ratelimit/ratelimit/echo"
	onEcho5 "github.com/ratelimit/ratelimit/echo/echo5"
	onHTTP "github.com/ratelimit/ratelimit/nethttp"
)

var verbs = []string{"count", "generate", "embed", "tune"}

// routersWithVerbs each have a route for every verb.
var routersWithVerbs = map[string]func(*core.Engine) (http.Handler, error){
	"Echo v4": func(engine *core.Engine) (http.Handler, error) {
		e := echo.New()
		e.Use(onEcho.Echo(engine))
		for _, verb := range verbs {
			e.POST(`/models/:name\:`+verb, func(echo.Context) error { return nil })
		}
		return e, onEcho.Verify(engine, e)
	},
	"Echo v5": func(engine *core.Engine) (http.Handler, error) {
		e := echo5.New()
		e.Use(onEcho5.Echo(engine))
		for _, verb := range verbs {
			e.POST(`/models/:name\:`+verb, func(*echo5.Context) error { return nil })
		}
		return e, onEcho5.Verify(engine, e)
	},
	"chi": func(engine *core.Engine) (http.Handler, error) {
		router := chi.NewRouter()
		router.Use(onHTTP.HTTP(engine, onHTTP.WithPattern(func(r *http.Request) string {
			return router.Find(chi.NewRouteContext(), r.Method, r.URL.Path)
		})))
		var routes []string
		for _, verb := range verbs {
			router.Post("/models/{name}:"+verb, func(http.ResponseWriter, *http.Request) {})
			routes = append(routes, "POST /models/{name}:"+verb)
		}
		return router, onHTTP.Verify(engine, router, routes...)
	},
}

func TestRoutersWithVerbs(t *testing.T) {
	for name, build := range routersWithVerbs {
		t.Run(name, func(t *testing.T) {
			engine := limittest.FromConfig(t, core.Config{
				Default: core.List{{Rate: "1/hour", Key: []string{"endpoint"}}},
				Routes: map[string]core.List{
					"/models/{model}:count":         core.Use("off"),
					"POST /models/{model}:generate": {{Rate: "1/day", Key: []string{"param:model"}}},
					"POST /models/{model}:typo":     core.Use("off"),
				},
			}).Engine
			router, verified := build(engine)
			var mistakes core.Mistakes
			require.ErrorAs(t, verified, &mistakes)
			assert.Len(t, mistakes, 1)
			assert.ErrorContains(t, mistakes, "typo")

			assert.Equal(t, []int{200, 200}, postToModels(router, "a:count", "a:count"))
			assert.Equal(t, []int{200, 429, 200}, postToModels(router, "a:generate", "a:generate", "b:generate"))
			assert.Equal(t, []int{200, 429, 200}, postToModels(router, "a:embed", "b:embed", "a:tune"), "each verb is an endpoint")
		})
	}
}

func TestEchosLastParameterTakesSlashes(t *testing.T) {
	engine := limittest.FromConfig(t, core.Config{
		Routes: map[string]core.List{"/models/{model}:count": core.Use("off"), "/models/{model}:generate": core.Use("1/hour")},
	}).Engine
	e := echo.New()
	e.POST("/models/:name", func(echo.Context) error { return nil }, onEcho.Echo(engine))
	assert.Equal(t, []int{200, 429, 200}, postToModels(e, "a:generate", "a:generate:/b:count", "a:count"))
}

func postToModels(router http.Handler, targets ...string) (codes []int) {
	for _, target := range targets {
		w := httptest.NewRecorder()
		router.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/models/"+target, http.NoBody))
		codes = append(codes, w.Code)
	}
	return codes
}
