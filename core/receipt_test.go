package core_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
	"github.com/ratelimit/ratelimit/core/store"
)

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
		assert.NoError(t, adapter.Settle(r.Context(), 50))
		assert.NoError(t, adapter.Settle(r.Context(), 30))
		assert.NoError(t, adapter.Settle(r.Context(), 0, "out"))
		assert.ErrorContains(t, adapter.Settle(r.Context(), 1, "calls"), "name a policy that has settle: true")
		assert.ErrorContains(t, adapter.Settle(r.Context(), -1), "use 0 to 10^12")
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
		assert.NoError(t, adapter.Settle(r.Context(), 500))
	}))
	assert.Equal(t, []int{200, 429}, codes(s, 2, "/"))
}

var everyone core.Subject

func TestSettleTouchesOnlyPoliciesWithSettle(t *testing.T) {
	s := serve(t, parse(t, `
policies:
  failures: {rate: 9/hour, key: global, countStatus: 200}
default: [failures, {rate: 9/day, name: inline, settle: true}]`))
	s.handle(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		assert.NoError(t, adapter.Settle(r.Context(), 5))
		assert.NoError(t, adapter.Settle(r.Context(), 1e12, "inline"))
		assert.Error(t, adapter.Settle(r.Context(), 1e12+1))
		assert.Error(t, adapter.Settle(r.Context(), 5, "failures"))
	}))
	assert.Equal(t, []int{200, 429}, codes(s, 2, "/"))
	assert.EqualValues(t, 8, left(t, s.Engine, everyone, "failures"))
}

func TestSettleReturnsOnlyWhatTheCurrentWindowGot(t *testing.T) {
	s := serve(t, parse(t, "{policies: {p: {rate: 100/hour, key: global, cost: 10, settle: true}}, default: p}"))
	s.handle(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		s.Clock.Advance(time.Hour)
		s.take(t, core.Subject{Cost: 50}, "p")
		for _, c := range []struct{ total, left int64 }{{8, 50}, {5, 50}, {9, 49}, {0, 50}} {
			assert.NoError(t, adapter.Settle(r.Context(), c.total))
			assert.Equal(t, c.left, left(t, s.Engine, everyone, "p"), c.total)
		}
	}))
	get(s, "/")

	s.handle(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		s.Clock.Advance(time.Hour)
		s.take(t, core.Subject{Cost: 50}, "p")
		assert.NoError(t, errors.Join(adapter.Settle(r.Context(), 14), adapter.Settle(r.Context(), 0)))
	}))
	get(s, "/")
	assert.EqualValues(t, 50, left(t, s.Engine, everyone, "p"))
}

func TestWhatWasNotChargedIsNotRefunded(t *testing.T) {
	s := serve(t, parse(t, `
policies:
  failures: {rate: 9/hour, key: global, countStatus: 499}
  trial: {rate: 2/hour, key: global, countStatus: 499, shadow: true}
default: [failures, trial, 1/hour]`))
	s.take(t, core.Subject{Cost: 3}, "failures")
	s.take(t, core.Subject{Cost: 2}, "trial")
	assert.Equal(t, []int{200, 429, 429}, codes(s, 3, "/"))
	assert.EqualValues(t, 6, left(t, s.Engine, everyone, "failures"))
	assert.EqualValues(t, 0, left(t, s.Engine, everyone, "trial"))
}

func TestASettlementThatMeetsAnOutageIsDeliveredLater(t *testing.T) {
	for _, mode := range []core.FailureMode{core.FailLocal, core.FailAllow, core.FailDeny} {
		for _, cause := range []error{errors.New("down"), store.ErrNotRun, store.ErrFull, store.ErrBusy} {
			for _, total := range []int64{0, 30} {
				var failure atomic.Pointer[error]
				failure.Store(new(error))
				cfg := parse(t, "{policies: {p: {rate: 100/hour, key: global, cost: 10, settle: true}}, default: p}")
				clock := clockwork.NewFakeClock()
				cfg.OnStoreFailure, cfg.Logger, cfg.Clock = mode, slog.New(slog.DiscardHandler), clock
				cfg.Store = hookedStore{hook: func(context.Context, store.Verb, []store.Op) error { return *failure.Load() }}
				e := start(t, cfg)
				get(before(e, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
					failure.Store(&cause)
					assert.NoError(t, adapter.Settle(r.Context(), total))
				})), "/")

				want := total
				if store.MayHaveRun(cause) { // then an extra charge is not sent again
					want = min(total, 10)
				}
				failure.Store(new(error))
				assert.Eventually(t, func() bool {
					clock.Advance(time.Second)
					usage, err := e.Usage(t.Context(), everyone)
					return err == nil && usage[0].Used == want
				}, 20*time.Second, time.Millisecond, "%s, %v, %d", mode, cause, total)
			}
		}
	}
}

// A store that remembers rejections has to know where units can come back.
func TestOpsSayWhetherARefundCanCome(t *testing.T) {
	own := config.WithLimiter("own", verdict(core.Verdict{}))
	for _, c := range []struct {
		list          string
		authenticated bool
		opts          []config.Option
		want          bool
	}{
		{list: "1/s"},
		{list: "{rate: 1/s, key: identity}", authenticated: true},
		{list: "{rate: 1/s, key: identity}", want: true},
		{list: "{rate: 1/s, countStatus: 200}", want: true},
		{list: "[1/s, own]", opts: []config.Option{own}, want: true},
	} {
		var got []bool
		cfg := parse(t, "default: "+c.list, c.opts...)
		cfg.Logger, cfg.Store = new(testlog.Log).Logger(), hookedStore{hook: func(_ context.Context, verb store.Verb, ops []store.Op) error {
			if verb == store.Take {
				got = append(got, ops[0].Refundable)
			}
			return nil
		}}
		if c.authenticated {
			get(after(start(t, cfg), ok), "/", "User: ann")
		} else {
			get(before(start(t, cfg), ok), "/")
		}
		assert.Equal(t, []bool{c.want}, got, c.list)
	}
}

func TestSettleLeavesANameToTheEngineThatHasIt(t *testing.T) {
	outer, inner := serve(t, parse(t, "{policies: {a: {rate: 9/hour, key: global, settle: true}}, default: a}")), serve(t, parse(t, "default: {rate: 9/hour, settle: true}"))
	inner.handle(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { assert.NoError(t, adapter.Settle(r.Context(), 5, "a")) }))
	outer.handle(inner)
	get(outer, "/")
	assert.EqualValues(t, 4, left(t, outer.Engine, everyone, "a"))
}

func TestOnlyChargesByAddressAreWithdrawnAtAuthentication(t *testing.T) {
	e := serve(t, parse(t, `
policies:
  user: {rate: 9/hour, key: identity}
  calls: {rate: 9/hour, key: global, countStatus: 200}
  other: {rate: 9/hour, key: identity}
routes: {/a: [calls, user]}`)).Engine
	assert.Equal(t, 200, get(before(e, limit(e, nil, after(e, ok), "user", "other")), "/a", "User: ann").Code)
	address := core.Subject{IP: peer}
	assert.Equal(t, []int64{9, 8, 8, 8}, []int64{left(t, e, address, "user"), left(t, e, user("ann"), "user"), left(t, e, address, "other"), left(t, e, everyone, "calls")})
}

func TestACodeIsNoClass(t *testing.T) {
	for status, kept := range map[int]bool{499: true, 404: false, 503: true} {
		s := serve(t, parse(t, "default: {rate: 1/hour, countStatus: [499, 5xx]}"))
		s.handle(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
		assert.Equal(t, kept, codes(s, 2, "/")[1] == 429, status)
	}
}

func TestARefundInAnOutageFreesOnlyItsOwnUnits(t *testing.T) {
	s := serve(t, parse(t, "{onStoreFailure: local, policies: {p: {rate: 100/hour, key: global, cost: 10, settle: true}}, default: p}"))
	s.handle(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		s.FailStore()
		s.take(t, core.Subject{Cost: 50}, "p")
		assert.NoError(t, adapter.Settle(r.Context(), 0))
	}))
	get(s, "/")
	assert.EqualValues(t, 50, left(t, s.Engine, everyone, "p"))
	s.RestoreStore()
	inStore, err := s.Engine.Usage(t.Context(), everyone)
	require.NoError(t, err)
	assert.EqualValues(t, 50, inStore[0].Used)
}
