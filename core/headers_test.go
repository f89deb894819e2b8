package core_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/randomrule"
)

func verdict(v core.Verdict) core.Limiter {
	return core.LimiterFunc(func(core.Request) (core.Verdict, error) { return v, nil })
}

func policiesIn(h http.Header) int {
	return strings.Count(strings.Join(h.Values("RateLimit-Policy"), ","), ";q=")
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
			checked := policiesIn(w.Header())
			wait, err := strconv.Atoi(w.Header().Get("Retry-After"))
			require.NoError(t, err)
			s.Clock.Advance(time.Duration(wait)*time.Second - early)
			switch w = get(s, "/", "User: a"); {
			case early > 0:
				require.Equal(t, 429, w.Code, "seed %d", seed)
			case checked == len(list):
				require.Equal(t, 200, w.Code, "seed %d", seed)
			default: // the first stage rejected, and now lets the request reach the second
				require.Equal(t, len(list), policiesIn(w.Header()), "seed %d", seed)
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
