package core_test

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/adapter"
)

func TestWhatAReloadKeeps(t *testing.T) {
	for next, kept := range map[string]bool{
		"{rate: 2/hour}":                            true,
		"{rate: 2/60m, name: new}":                  true,
		"{rate: 2/hour, hidden: true}":              true,
		"{rate: 2/day}":                             false,
		"{rate: 2/hour, align: true}":               false,
		"{rate: 2/hour, algorithm: sliding-window}": false,
	} {
		for _, file := range []string{"default: [%s]", "{policies: {p: %s}, default: p}", "routes: {/: [%s]}"} {
			s := serve(t, parse(t, fmt.Sprintf(file, "{rate: 1/hour, shadow: true}")))
			get(s, "/")
			require.NoError(t, s.Engine.Reload(parse(t, fmt.Sprintf(file, next))))
			assert.Equal(t, kept, codes(s, 2, "/")[1] == 429, file, next)
		}
	}
}

func TestReloadUnderLoadAdmitsExactlyTheLimit(t *testing.T) {
	versions := []string{"{policies: {p: 500/hour}, default: p}", "{policies: {p: {rate: 500/hour, name: q}}, routes: {/*: [9000/day, p]}}"}
	s := serve(t, parse(t, versions[0]))
	var admitted, rejected atomic.Int64
	var wg sync.WaitGroup
	for worker := range 20 {
		wg.Go(func() {
			for i := range 50 {
				if i%10 == 0 {
					assert.NoError(t, s.Engine.Reload(parse(t, versions[(worker+i/10)%2])))
				}
				switch get(s, "/").Code {
				case 200:
					admitted.Add(1)
				case 429:
					rejected.Add(1)
				}
			}
		})
	}
	wg.Wait()
	assert.Equal(t, []int64{500, 500}, []int64{admitted.Load(), rejected.Load()})
}

func TestRequestSeesOneVersion(t *testing.T) {
	s := serve(t, parse(t, "default: [1/hour, {rate: 2/hour, key: identity}]"))
	second := after(s.Engine, ok)
	s.handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, s.Engine.Reload(parse(t, "default: [{rate: 7/day, key: identity}]")))
		second.ServeHTTP(w, r)
	}))
	assert.Equal(t, `"1/hour";q=1;w=3600, "2/hour";q=2;w=3600`, get(s, "/", "User: a").Header().Get("RateLimit-Policy"))
}

func TestReloadRefusesToDropAMountedPolicy(t *testing.T) {
	s := serve(t, parse(t, "{policies: {p: 1/hour}, default: p}"))
	adapter.Limit(s.Engine, "p")
	require.ErrorContains(t, s.Engine.Reload(parse(t, "default: 9/hour")), `Limit(p): unknown policy "p"`)
	assert.Equal(t, []int{200, 429}, codes(s, 2, "/"))
}
