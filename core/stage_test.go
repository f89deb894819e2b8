package core_test

import (
	"errors"
	"net/http"
	"net/netip"
	"os/exec"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/refadapter"
	"github.com/ratelimit/ratelimit/core/limittest"
)

func TestRouteCountsByAddressOnlyUntilARequestReachesTheSecondStage(t *testing.T) {
	s := serve(t, parse(t, `
policies: {own: {rate: 2/hour, key: identity}, everywhere: {rate: 9/hour, key: identity}}
default: everywhere
routes: {/a: [default, own]}`))
	authenticated := after(s.Engine, ok)
	s.handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("User") != "" {
			authenticated.ServeHTTP(w, r)
		}
	}))
	assert.Equal(t, []int{200, 200, 429}, codes(s, 3, "/a"))
	assert.Equal(t, 1, s.log.Count("counts by address"))
	assert.Equal(t, 1, s.log.Count("skips it"))

	w := get(s, "/a", "Peer: 192.0.2.2:1", "User: ann")
	assert.Equal(t, `"everywhere";r=8;t=3600, "own";r=1;t=3600`, w.Header().Get("RateLimit"))
	assert.Equal(t, []int{200, 429}, codes(s, 2, "/a", "User: ann"), "now by identity alone")
	d, err := s.Engine.Peek(t.Context(), core.Subject{IP: netip.MustParseAddr("192.0.2.2")}, "own")
	require.NoError(t, err)
	assert.EqualValues(t, 2, quotas(d)[0].Remaining, "the charge by address was withdrawn")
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
	assert.PanicsWithValue(t, `ratelimit: Limit(serch): unknown policy "serch"; did you mean "search"?`, func() { e.Limit("serch") })
	for _, limits := range [][]string{{}, {"off"}, {"default"}, {"0/s"}, {"1/s", "2/s"}} {
		assert.Panics(t, func() { e.Limit(limits...) }, limits)
	}
	assert.Panics(t, func() { e.AfterAuth(false) })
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

func TestSettle(t *testing.T) {
	s := serve(t, parse(t, `
policies:
  in: {rate: 100/hour, cost: 10, settle: true, key: global, countStatus: 2xx}
  out: {rate: 100/day, cost: 10, settle: true, key: global}
  calls: {rate: 100/day, key: global}
default: [in, out, calls]`))
	left := func() (left []int64) {
		d, err := s.Engine.Peek(t.Context(), core.Subject{}, "in", "out", "calls")
		require.NoError(t, err)
		for q := range d.Quotas() {
			left = append(left, q.Remaining)
		}
		return left
	}
	s.handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, core.Settle(r.Context(), 50))
		assert.NoError(t, core.Settle(r.Context(), 30))
		assert.NoError(t, core.Settle(r.Context(), 0, "out"))
		assert.ErrorContains(t, core.Settle(r.Context(), 1, "calls"), "name a policy that has settle: true")
		assert.ErrorContains(t, core.Settle(r.Context(), -1), "use 0 to 10^12")
		if r.URL.Path == "/fail" {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	get(s, "/")
	assert.Equal(t, []int64{70, 100, 99}, left())
	get(s, "/fail")
	assert.Equal(t, []int64{70, 100, 98}, left(), "countStatus refunds what was settled")
}

func TestSettleCountsLocallyWhenTheStoreFailsMidRequest(t *testing.T) {
	s := serve(t, parse(t, "{onStoreFailure: local, default: [{rate: 100/hour, settle: true}]}"))
	s.handle(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		s.FailStore()
		assert.Error(t, core.Settle(r.Context(), 500))
	}))
	assert.Equal(t, []int{200, 429}, codes(s, 2, "/"))
}

func TestTwoEnginesOnOneRequest(t *testing.T) {
	outer, inner := serve(t, parse(t, "default: [{rate: 3/hour, settle: true}]")), serve(t, parse(t, "default: [{rate: 9/hour, settle: true}]"))
	inner.handle(refadapter.Wrap(outer.Engine.BeforeAuth(), nil, nil, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		assert.NoError(t, core.Settle(r.Context(), 2))
	})))
	outer.handle(inner)
	assert.Equal(t, []int{200, 200, 429}, codes(outer, 3, "/"))
}

func TestUnlimited(t *testing.T) {
	e := limittest.Unlimited()
	h := before(e, after(e, refadapter.Wrap(e.Limit("any", "1/hour"), nil, nil, ok)))
	assert.Equal(t, []int{200, 200, 200}, codes(h, 3, "/"))
	d, err := e.Take(t.Context(), user("a"), "any")
	require.NoError(t, err)
	assert.True(t, d.Allowed())
	assert.NoError(t, errors.Join(e.Verify(nil), e.Reset(t.Context(), user("a"), "any")))
}

func TestCoreCompilesNoFrameworkRedisOrYAML(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.Contains(t, string(out), "memstore")
	assert.NotRegexp(t, "gin-gonic|labstack|redis|yaml", string(out))
}
