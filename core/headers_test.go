package core_test

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/dunglas/httpsfv"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/randomrule"
)

func verdict(v core.Verdict) core.Limiter {
	return core.LimiterFunc(func(core.Request) (core.Verdict, error) { return v, nil })
}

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
	s := serve(t, core.Config{
		Default:  core.List{{Rate: "1/minute", Name: odd}, {Rate: "1000000000000 per\tyear"}, {Use: hostile}},
		Limiters: map[string]core.Limiter{hostile: verdict(core.Verdict{Limit: 1 << 62, Remaining: -5})},
	})
	h := get(s, "/").Header()
	assert.Equal(t, map[string]map[string]int64{
		odd: {"q": 1, "w": 60}, "1000000000000 per year": {"q": 1e12, "w": 31536000}, `x"__Set-Cookie: _`: {"q": 999999999999999},
	}, items(t, h.Values("RateLimit-Policy")))
	assert.Equal(t, map[string]map[string]int64{
		odd: {"r": 0, "t": 60}, "1000000000000 per year": {"r": 1e12 - 1, "t": 31536000}, `x"__Set-Cookie: _`: {"r": 0},
	}, items(t, h.Values("RateLimit")))
	assert.Equal(t, map[string]map[string]int64{odd: {"r": 0, "t": 60}}, items(t, get(s, "/").Header().Values("RateLimit")))
}

// Two services get the same random traffic through two stages. One then waits
// Retry-After, and the other a second less.
func TestRetryAfterIsTruthful(t *testing.T) {
	algorithms := algorithm.Builtin()
	for seed := range uint64(300) {
		for _, early := range []time.Duration{0, time.Second} {
			random := randomrule.New(seed)
			var list core.List
			for i, key := range []string{"ip", "identity", "identity"} {
				list = append(list, core.Policy{
					Name: strconv.Itoa(i), Key: []string{key}, Algorithm: algorithms[random.IntN(len(algorithms))].Name,
					Rate: strconv.Itoa(3+random.IntN(6)) + "/" + strconv.Itoa(3*(2+random.IntN(20))+i) + "s", Cost: random.Pick(1, 1, 2, 3),
				})
			}
			s := serve(t, core.Config{Default: list})
			s.handle(after(s.Engine, ok))
			w := get(s, "/", "User: a")
			for ; w.Code == 200; w = get(s, "/", "User: a") {
				s.Clock.Advance(time.Duration(random.Int64N(1500)) * time.Millisecond / time.Duration(1+random.IntN(9)))
			}
			checked := items(t, w.Header().Values("RateLimit-Policy"))
			wait, err := strconv.Atoi(w.Header().Get("Retry-After"))
			require.NoError(t, err)
			s.Clock.Advance(time.Duration(wait)*time.Second - early)
			switch w = get(s, "/", "User: a"); {
			case early > 0:
				require.Equal(t, 429, w.Code, "seed %d", seed)
			case len(checked) == len(list):
				require.Equal(t, 200, w.Code, "seed %d", seed)
			default: // the first stage rejected, and now lets the request reach the second
				require.Len(t, items(t, w.Header().Values("RateLimit-Policy")), len(list), "seed %d", seed)
			}
		}
	}
}

func TestWaitAllowsForSlowAuthentication(t *testing.T) {
	s := serve(t, parse(t, "default: [2/minute, {rate: 1/30s, key: identity}]"))
	inner := after(s.Engine, ok)
	s.handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.Clock.Advance(5 * time.Second)
		inner.ServeHTTP(w, r)
	}))
	get(s, "/", "User: a")
	assert.Equal(t, "50", get(s, "/", "User: a").Header().Get("Retry-After"))
}
