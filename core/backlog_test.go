package core_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
)

// A steady client is counted locally for most of a window. Afterwards it has to get what
// it would have got without the outage, give or take a slice of a moving window.
func TestDeliveredUseEndsWhenItWouldHave(t *testing.T) {
	for _, a := range algorithm.Builtin() {
		t.Run(a.Name, func(t *testing.T) {
			file := "policies: {p: {rate: 120/minute, algorithm: " + a.Name + "}}"
			got, want := serve(t, parse(t, file)), serve(t, parse(t, file))
			pass := func(d time.Duration) {
				got.Clock.Advance(d)
				want.Clock.Advance(d)
			}
			seconds := 100
			if a == algorithm.ElasticWindow {
				seconds = 40 // before its first rejection, as the stretching by those is not delivered
			}
			for second := range seconds {
				if second == 10 {
					got.FailStore()
				}
				for _, s := range []*service{got, want} {
					s.take(t, core.Subject{Cost: int64(1 + second%4)}, "p")
				}
				pass(time.Second)
			}
			got.RestoreStore()
			want.Clock.Advance(time.Second)

			var slice int64
			if a == algorithm.MovingWindow {
				slice = 120 / 6
			}
			for range 130 {
				d, err := got.Engine.Peek(t.Context(), everyone, "p")
				require.NoError(t, err)
				require.False(t, quotas(d)[0].Local)
				require.GreaterOrEqual(t, quotas(d)[0].Remaining, left(t, want.Engine, everyone, "p"))
				require.LessOrEqual(t, quotas(d)[0].Remaining, left(t, want.Engine, everyone, "p")+slice)
				pass(time.Second)
			}
		})
	}
}

func TestACustomAlgorithmsUseIsDelivered(t *testing.T) {
	withAdjust, withoutAdjust := *algorithm.FixedWindow, *algorithm.FixedWindow
	withAdjust.Name = "with"
	withoutAdjust.Name, withoutAdjust.Adjust = "without", nil
	for _, a := range []*algorithm.Algorithm{&withAdjust, &withoutAdjust} {
		s := serve(t, parse(t, "policies: {p: {rate: 10/hour, key: global, algorithm: "+a.Name+"}}", config.WithAlgorithm(a)))
		s.take(t, core.Subject{Cost: 2}, "p")
		s.FailStore()
		for range 5 {
			s.take(t, everyone, "p")
		}
		s.RestoreStore()
		usage, err := s.Engine.Usage(t.Context(), everyone)
		require.NoError(t, err)
		assert.EqualValues(t, 7, usage[0].Used, a.Name)
	}
}

func TestALongOutageKeepsOnlyLiveCountersInTheBacklog(t *testing.T) {
	var outage outageSwitch
	outage.Store(true)
	clock := clockwork.NewFakeClock()
	cfg := parse(t, "policies: {p: {rate: 10/second, key: identity}}")
	cfg.Store, cfg.Clock, cfg.Logger = hookedStore{hook: outage.hook}, clock, slog.New(slog.DiscardHandler)
	e := start(t, cfg)
	for i := range 20_000 { // a hundred at a time have a window open
		_, err := e.Take(t.Context(), user(fmt.Sprint(i)), "p")
		require.NoError(t, err)
		clock.Advance(10 * time.Millisecond)
	}
	backlog := opaque.Engine(e).Counters.Backlog()
	assert.GreaterOrEqual(t, backlog, 99)
	assert.Less(t, backlog, 1000)
}

func TestATakeIsNotBannedForOtherRequestsOpenCharges(t *testing.T) {
	s := serve(t, parse(t, "{policies: {p: {rate: 1/hour, countStatus: 401, ban: 1h}}, default: p}"))
	s.handle(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		assert.Equal(t, time.Second, s.take(t, core.Subject{IP: peer}, "p").RetryAfter)
	}))
	assert.Equal(t, []int{200, 200}, codes(s, 2, "/"))
}
