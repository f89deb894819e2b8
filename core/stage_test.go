package core_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
	"github.com/ratelimit/ratelimit/core/limittest"
)

func TestTheSafetyNet(t *testing.T) {
	s := serve(t, parse(t, `
policies:
  all: {rate: 9/day, key: global}
  own: {rate: 2/hour, key: identity}
  dear: {rate: 5/minute, key: identity, cost: 7, plans: {pro: 50/minute}}
  everywhere: {rate: 9/hour, key: identity}
default: everywhere
routes: {/a: [all, default, own], /b: own, /dear: dear}`))
	authenticated := after(s.Engine, ok)
	s.handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("User") != "" {
			authenticated.ServeHTTP(w, r)
		}
	}))
	assert.Equal(t, []int{200, 200, 429}, codes(s, 3, "/a", "User: ann"))
	assert.Empty(t, s.log.String(), "a correctly mounted route never charges the net")

	assert.Equal(t, []int{200, 200, 429}, codes(s, 3, "/a"))
	w := get(s, "/a")
	assert.Equal(t, `"own";r=0;t=3600`, w.Header().Get("RateLimit"))
	assert.Equal(t, 1, s.log.Count("mount the middleware on the route, or use key: ip"))
	assert.EqualValues(t, 4, left(t, s.Engine, everyone, "all"), "what the net rejects spends nothing")
	assert.EqualValues(t, 2, left(t, s.Engine, core.Subject{IP: peer}, "own"), "the net is not in the store")

	assert.Equal(t, 200, get(s, "/a", "Peer: 192.0.2.2:1").Code)
	assert.Equal(t, 200, get(s, "/b").Code)
	assert.Equal(t, []int{200, 429}, codes(s, 2, "/dear"))
	assert.Equal(t, []int{200, 200}, codes(s, 2, "/public"))
	assert.Equal(t, 1, s.log.Count("so this policy skipped it"))
	s.Clock.Advance(time.Hour)
	assert.Equal(t, 200, get(s, "/a").Code)
}

func TestVerifyLogsTheWarnings(t *testing.T) {
	s := serve(t, parse(t, "routes: {/a: {rate: 1/hour, key: identity}}"))
	after(s.Engine, ok)
	require.NoError(t, adapter.Verify(s.Engine, []string{"/a"}))
	assert.Equal(t, 1, s.log.Count("routes./a: nothing is charged before authentication"))
}

func TestFallbacksAreLoggedOncePerPolicy(t *testing.T) {
	s := serve(t, parse(t, "default: [{rate: 9/hour, key: identity}, {rate: 9/day, key: 'attr:org'}]"))
	codes(s, 5, "/")
	assert.Equal(t, 2, s.log.Count("no after-auth middleware is mounted"))

	s = serve(t, parse(t, "default: [{rate: 1/hour, key: 'param:id'}]"))
	assert.Equal(t, []int{200, 429}, codes(s, 2, "/"))
	assert.Equal(t, 1, s.log.Count("lacks part of a policy's key"))

	assert.Equal(t, 1, serve(t, parse(t, "policies: {p: 1/s}")).log.Count("has nothing to charge"))
}

func TestMistakesInCodePanicWhenMounted(t *testing.T) {
	e := serve(t, parse(t, "policies: {search: 1/s}")).Engine
	assert.PanicsWithValue(t, `ratelimit: Limit(serch): unknown policy "serch"; did you mean "search"?`, func() { adapter.Limit(e, "serch") })
	for _, limits := range [][]string{{}, {"off"}, {"default"}, {"0/s"}, {"1/s", "2/s"}} {
		assert.Panics(t, func() { adapter.Limit(e, limits...) }, limits)
	}
	assert.Panics(t, func() { adapter.AfterAuth(e, false) })
	assert.Panics(t, func() { core.MustRate("fast") })
}

func TestFunctions(t *testing.T) {
	s := serve(t, core.Config{Default: core.List{{
		Rate: "2/hour", Name: "p",
		KeyFunc: func(r core.Request) (string, error) { return r.HTTP.Header.Get("Key"), nil },
		CostFunc: func(r core.Request) (int64, error) {
			return strconv.ParseInt(r.HTTP.URL.Query().Get("cost"), 10, 64)
		},
		RateFunc: func(r core.Request) (core.Plan, error) { return core.Plan{Rate: r.HTTP.Header.Get("Deal")}, nil },
		SkipFunc: func(r core.Request) bool { return r.Identity.ID == "staff" },
	}}})
	s.handle(after(s.Engine, ok))
	assert.Equal(t, []int{200, 429}, codes(s, 2, "/?cost=2", "Key: a"))
	assert.Equal(t, []int{200, 200, 429}, codes(s, 3, "/?cost=2", "Key: a", "Deal: 6/hour"), "a new rate keeps what was used")
	assert.Equal(t, []int{200, 200}, codes(s, 2, "/?cost=2", "Key: a", "Deal: off"))
	assert.Equal(t, []int{200, 200}, codes(s, 2, "/?cost=2", "Key: a", "User: staff"))
	assert.Equal(t, []int{200, 200, 200}, codes(s, 3, "/?cost=0", "Key: b"))
	assert.Equal(t, []int{200, 429}, codes(s, 2, "/?cost=2"), "an empty key counts by address")
	assert.Equal(t, 429, get(s, "/?cost=9223372036854775807", "Key: c").Code)
	assert.Contains(t, get(s, "/?cost=-1").Body.String(), "return 0 or more")
	assert.Contains(t, get(s, "/?cost=x").Body.String(), `policy "p": CostFunc`)
	assert.Contains(t, get(s, "/?cost=1", "Deal: 0/s").Body.String(), "out of range")
}

func TestShadowNeverFailsARequest(t *testing.T) {
	s := serve(t, core.Config{
		Default: core.List{
			{Rate: "1/s", Shadow: true, KeyFunc: func(core.Request) (string, error) { panic("oops") }},
			{Rate: "1/m", Shadow: true, CostFunc: func(core.Request) (int64, error) { return 5, nil }},
			{Use: "broken", Shadow: true}, {Use: "strict", Shadow: true},
			{Rate: "2/hour"},
		},
		Limiters: map[string]core.Limiter{
			"broken": core.LimiterFunc(func(core.Request) (core.Verdict, error) { return core.Verdict{}, errors.New("oops") }),
			"strict": verdict(core.Verdict{Rejected: true}),
		},
	})
	assert.Equal(t, []int{200, 200, 429}, codes(s, 3, "/"))
	assert.Equal(t, 2, s.log.Count("a shadow policy failed"))
	assert.Equal(t, 2, s.log.Count("would have rejected"))
}

func TestOwnLimitersAreAskedInOrderUntilOneRejects(t *testing.T) {
	var asked []string
	limiter := func(name string, v core.Verdict, err error) config.Option {
		return config.WithLimiter(name, core.LimiterFunc(func(core.Request) (core.Verdict, error) {
			asked, v.Done = append(asked, name), func() { asked = append(asked, name+" done") }
			return v, err
		}))
	}
	s := serve(t, parse(t, "{policies: {p: 1/hour}, default: p, routes: {/no: [yes, no, bad, p], /bad: [bad, yes, p]}}",
		limiter("yes", core.Verdict{}, nil), limiter("no", core.Verdict{Rejected: true}, nil), limiter("bad", core.Verdict{}, errors.New("oops"))))
	w := get(s, "/no")
	assert.Equal(t, 429, w.Code)
	assert.Empty(t, w.Header().Get("Retry-After"))
	assert.Equal(t, 500, get(s, "/bad").Code)
	assert.Equal(t, []string{"yes", "no", "no done", "yes done", "bad", "bad done"}, asked)
	assert.Equal(t, []int{200, 429}, codes(s, 2, "/"), "the stored policy was refunded both times")
}

func TestTwoEnginesOnOneRequest(t *testing.T) {
	outer, inner := serve(t, parse(t, "default: [{rate: 3/hour, settle: true}]")), serve(t, parse(t, "{policies: {p: {rate: 9/hour, key: global, settle: true}}, default: p}"))
	inner.handle(refadapter.Wrap(adapter.BeforeAuth(outer.Engine), nil, nil, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		assert.NoError(t, adapter.Settle(r.Context(), 2))
	})))
	outer.handle(inner)
	assert.Equal(t, []int{200, 200, 429}, codes(outer, 3, "/"))
	assert.EqualValues(t, 9-2*2, left(t, inner.Engine, everyone, "p"), "both are settled")
}

func TestUnlimited(t *testing.T) {
	e := limittest.Unlimited()
	h := before(e, after(e, refadapter.Wrap(adapter.Limit(e, "any", "1/hour"), nil, nil, ok)))
	assert.Equal(t, []int{200, 200, 200}, codes(h, 3, "/"))
	d, err := e.Take(t.Context(), user("a"), "any")
	require.NoError(t, err)
	assert.True(t, d.Allowed())
	assert.NoError(t, errors.Join(adapter.Verify(e, nil), e.Reset(t.Context(), user("a"), "any")))
}

func TestCoreCompilesNoFrameworkRedisOrYAML(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.Contains(t, string(out), "memstore")
	assert.NotRegexp(t, "gin-gonic|labstack|redis|yaml", string(out))
}

func TestOneLimitCountsEachOfItsRoutes(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/a", ok)
	mux.Handle("/b", ok)
	h := limit(serve(t, parse(t, "default: 9/hour")).Engine, mux, mux, "1/hour")
	assert.Equal(t, []int{200, 429}, codes(h, 2, "/a"))
	assert.Equal(t, []int{200, 429}, codes(h, 2, "/b"))
}

func TestStagesInAnyOrder(t *testing.T) {
	const file = "{exempt: {identities: monitor}, routes: {/a: [3/hour, {rate: 2/day, key: [identity, endpoint]}]}}"
	const limited, first, second = `"9/minute";r=8;t=60`, `"3/hour";r=2;t=3600`, `"2/day";r=1;t=86400`
	for want, build := range map[string]func(*core.Engine) http.Handler{
		limited + ", " + first + ", " + second: func(e *core.Engine) http.Handler { return limit(e, nil, after(e, ok), "9/minute") },
		first + ", " + second + ", " + limited: func(e *core.Engine) http.Handler { return after(e, before(e, limit(e, nil, ok, "9/minute"))) },
	} {
		h := build(limittest.FromConfig(t, parse(t, file)).Engine)
		assert.Equal(t, want, get(h, "/a", "User: ann").Header().Get("RateLimit"))
		assert.Contains(t, get(h, "/a", "User: monitor").Header().Get("RateLimit"), `"9/minute";r=7`, "only after-auth policies are exempt")
	}
}

func TestARewrittenRequestGetsItsNewRuleOnlyFromAFirstStage(t *testing.T) {
	e := limittest.FromConfig(t, parse(t, "routes: {/a: {rate: 9/hour, key: identity}, /b: {rate: 1/hour, key: identity}}")).Engine
	rewrite := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { r.URL.Path = "/b"; next.ServeHTTP(w, r) })
	}
	assert.Equal(t, []int{200, 200}, codes(before(e, rewrite(after(e, ok))), 2, "/a", "User: ann"), "the second stage keeps the first one's rule")
	h := after(e, rewrite(before(e, ok)))
	assert.Equal(t, []int{200, 429}, codes(h, 2, "/a", "User: ann"))
	assert.Equal(t, 200, get(h, "/a", "User: bob").Code)
}

func TestARejectedStageIsAskedAgainAndAnEarlierOneIsNot(t *testing.T) {
	s := serve(t, parse(t, "{policies: {first: 9/hour, last: 1/minute}, default: first}"))
	last, again := limit(s.Engine, nil, ok, "first", "last"), limit(s.Engine, nil, ok, "first")
	s.handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		last.ServeHTTP(httptest.NewRecorder(), r)
		again.ServeHTTP(httptest.NewRecorder(), r)
		s.Clock.Advance(time.Minute)
		last.ServeHTTP(w, r)
	}))
	s.Exhaust(core.Subject{IP: peer}, "last")
	assert.Equal(t, 200, get(s, "/").Code)
	assert.EqualValues(t, 8, left(t, s.Engine, core.Subject{IP: peer}, "first"))
}

func TestABugInTheFirstOfBothStagesIsLoggedAndEndsTheRequest(t *testing.T) {
	s := serve(t, core.Config{Default: core.List{{Rate: "1/hour", KeyFunc: func(core.Request) (string, error) { return "", errors.New("oops") }}}})
	assert.Equal(t, 500, get(after(s.Engine, ok), "/").Code)
	assert.Equal(t, 1, s.log.Count("oops"))
}

func TestOnlyPoliciesThatBlockARetryLengthenTheWait(t *testing.T) {
	s := serve(t, parse(t, `
policies:
  trial: {rate: 1/day, shadow: true}
  small: {rate: 1/day, shadow: true, key: identity, plans: {big: 9/day}, cost: 5}
  user: {rate: 1/minute, key: identity}
default: [trial, small, user]`))
	s.handle(after(s.Engine, ok))
	get(s, "/", "User: ann")
	assert.Equal(t, "60", get(s, "/", "User: ann", "Peer: 192.0.2.2:1").Header().Get("Retry-After"))
}

func TestACostThatNeverFitsChargesNoOtherPolicy(t *testing.T) {
	s := serve(t, parse(t, "policies: {small: 1/hour, trial: {rate: 1/hour, shadow: true}, large: 9/hour}"))
	d, err := s.Engine.Take(t.Context(), core.Subject{Cost: 5}, "large", "small", "trial")
	require.NoError(t, err)
	assert.Equal(t, core.Rejected, d.Outcome)
	assert.EqualValues(t, 9, left(t, s.Engine, everyone, "large"))
}

func TestALoneShadowIsLoggedForAKnownClient(t *testing.T) {
	var log testlog.Log
	cfg := parse(t, "default: {rate: 1/hour, shadow: true}")
	cfg.Logger = log.Logger()
	codes(before(start(t, cfg), ok), 2, "/")
	assert.Equal(t, 1, log.Count("would have rejected"))
}

func TestTheSecondStageAloneNamesTheRoute(t *testing.T) {
	var routes []string
	cfg := parse(t, "routes: {/a: 9/hour}")
	cfg.Observer.Decision = func(e core.Event) { routes = append(routes, e.Route) }
	get(after(start(t, cfg), ok), "/a")
	assert.Equal(t, []string{"/a"}, routes)
}

func TestAClockThatStepsBackDoesNotLengthenAnEarlierStagesWait(t *testing.T) {
	s := serve(t, parse(t, "{policies: {first: 1/hour, last: {rate: 1/minute, key: global}}, default: first}"))
	s.take(t, everyone, "last")
	last := limit(s.Engine, nil, ok, "last")
	s.handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.Clock.Advance(-time.Minute); last.ServeHTTP(w, r) }))
	assert.Equal(t, "3600", get(s, "/").Header().Get("Retry-After"))
}
