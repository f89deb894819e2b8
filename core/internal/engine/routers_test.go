package engine

import (
	"reflect"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

// Each router here is garbage at once, so the allocator would give the next its address.
func TestANewRouterIsNotTakenForOneThatIsGone(t *testing.T) {
	var routers Routers
	for i := range 10 * maxRouters {
		takesAny := i%2 == 0
		routes := func() (routes []string) {
			if !takesAny {
				return []string{"GET /a"}
			}
			for _, method := range usualMethods {
				routes = append(routes, method+" /a")
			}
			return routes
		}
		router := new([4096]byte)
		require.Equal(t, takesAny, routers.TakesAny(reflect.ValueOf(router), "/a", routes), "router %d", i)
		runtime.GC()
	}
}

func TestARoutersRoutesAreListedOnce(t *testing.T) {
	var routers Routers
	listed := 0
	routes := func() []string {
		listed++
		return []string{"GET /a", "GET /b"}
	}
	router := reflect.ValueOf(new(int))
	for _, pattern := range []string{"/a", "/b", "/a"} {
		require.False(t, routers.TakesAny(router, pattern, routes))
	}
	require.Equal(t, 1, listed)
}
