package formats

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/dunglas/httpsfv"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/limittest"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

// items parses a header with an independent parser, into each item's parameters.
func items(t *testing.T, lines []string) map[string]map[string]int64 {
	list, err := httpsfv.UnmarshalList(lines)
	require.NoError(t, err, lines)
	parsed := map[string]map[string]int64{}
	for _, member := range list {
		item, isItem := member.(httpsfv.Item)
		require.True(t, isItem)
		name, isString := item.Value.(string)
		require.True(t, isString)
		parsed[name] = map[string]int64{}
		for _, key := range item.Params.Names() {
			value, _ := item.Params.Get(key)
			require.IsType(t, int64(0), value)
			parsed[name][key], _ = value.(int64)
		}
	}
	return parsed
}

func TestHeadersAreStructuredFields(t *testing.T) {
	const odd, hostile = `a "b"; c\, d`, "x\"\r\nSet-Cookie: é"
	beyondRange := core.LimiterFunc(func(core.Request) (core.Verdict, error) { return core.Verdict{Limit: 1 << 62, Remaining: -5}, nil })
	rig := limittest.FromConfig(t, core.Config{
		Default:  core.List{{Rate: "1/minute", Name: odd}, {Rate: "1000000000000 per\tyear"}, {Use: hostile}},
		Limiters: map[string]core.Limiter{hostile: beyondRange},
	})
	handler := ratelimit.HTTP(rig.Engine)(http.NotFoundHandler())
	get := func() http.Header {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", http.NoBody))
		return w.Header()
	}
	h := get()
	assert.Equal(t, map[string]map[string]int64{
		odd: {"q": 1, "w": 60}, "1000000000000 per year": {"q": 1e12, "w": 31536000}, `x"__Set-Cookie: _`: {"q": 999999999999999},
	}, items(t, h.Values("RateLimit-Policy")))
	assert.Equal(t, map[string]map[string]int64{
		odd: {"r": 0, "t": 60}, "1000000000000 per year": {"r": 1e12 - 1, "t": 31536000}, `x"__Set-Cookie: _`: {"r": 0},
	}, items(t, h.Values("RateLimit")))
	assert.Equal(t, map[string]map[string]int64{odd: {"r": 0, "t": 60}}, items(t, get().Values("RateLimit")))
}
