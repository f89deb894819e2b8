package core_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
)

const operated = `
trustedProxies: 10.0.0.0/8
policies:
  perIp: 5/hour
  daily: {rate: 2/day, key: identity}
  monthly: {rate: 9/month, key: "attr:org", anchored: true}
  bucket: {rate: 1/second, key: identity, algorithm: token-bucket}
  streams: {concurrent: 1, key: identity}
  tokens: {rate: 600/hour, key: identity, cost: 100}
  all: {rate: 1/hour, key: global}`

func TestChangesThatAreRefused(t *testing.T) {
	e, ip := serve(t, parse(t, operated)).Engine, netip.MustParsePrefix
	for want, c := range map[string]struct {
		verb func(context.Context, core.Override) (core.Override, error)
		o    core.Override
	}{
		"covers a trusted proxy": {e.Block, core.Override{IP: ip("10.1.2.0/24"), For: time.Hour}},
		"much of the internet":   {e.Block, core.Override{IP: ip("::/0"), For: time.Hour}},
		"no client was named":    {e.Block, core.Override{For: time.Hour}},
		"more than one client":   {e.Block, core.Override{Identity: "ann", Attr: "org=acme", For: time.Hour}},
		"say how long it lasts":  {e.Block, core.Override{Identity: "ann"}},
		`did you mean "org"?`:    {e.Block, core.Override{Attr: "orgg=acme", For: time.Hour}},
		"could never fit":        {e.Override, core.Override{Policy: "tokens", Identity: "ann", Rate: "50/hour", For: time.Hour}},
		"as in org=acme":         {e.Block, core.Override{Attr: "acme", For: time.Hour}},
		`did you mean "daily"?`:  {e.Override, core.Override{Policy: "dayly", Identity: "ann", Rate: "5/day", For: time.Hour}},
		"no such interval":       {e.Override, core.Override{Policy: "daily", Identity: "ann", Rate: "5/hour", For: time.Hour}},
		"is not a rate":          {e.Override, core.Override{Policy: "daily", Identity: "ann", Rate: "lots", For: time.Hour}},
		"before authentication":  {e.Override, core.Override{Policy: "perIp", Identity: "ann", Rate: "off", For: time.Hour}},
		"a number such as 20":    {e.Override, core.Override{Policy: "streams", Identity: "ann", Rate: "5/day", For: time.Hour}},
		"not a fixed-window":     {e.Grant, core.Override{Policy: "bucket", Identity: "ann", Units: 1}},
		"counts by [attr:org]":   {e.Grant, core.Override{Policy: "monthly", Identity: "ann", Units: 1}},
		"give its anchor":        {e.Grant, core.Override{Policy: "monthly", Attr: "org=acme", Units: 1}},
		"has its whole quota":    {e.Grant, core.Override{Policy: "daily", Identity: "ann", Units: 1}},
	} {
		_, err := c.verb(t.Context(), c.o)
		assert.ErrorContains(t, err, want)
	}
	_, err := e.Block(t.Context(), core.Override{IP: ip("192.0.2.0/24"), For: time.Hour})
	require.NoError(t, err)
	_, err = e.Lift(t.Context(), core.Override{IP: ip("192.0.2.7/32")})
	assert.ErrorContains(t, err, "the block of 192.0.2.0/24 covers it")
	_, err = e.Lift(t.Context(), core.Override{IP: ip("192.0.2.0/23")})
	assert.ErrorContains(t, err, "no such block")
	_, err = e.Lift(t.Context(), core.Override{IP: ip("192.0.2.7/32"), Kind: "grant"})
	assert.ErrorContains(t, err, "no such block")
}

func TestTheMostSpecificOverrideWins(t *testing.T) {
	cfg := parse(t, operated)
	daily := cfg.Policies["daily"]
	daily.RateFunc = func(core.Request) (core.Plan, error) { return core.Plan{Rate: "7/day"}, nil }
	cfg.Policies["daily"] = daily
	e := serve(t, cfg).Engine
	ann := core.Subject{IP: peer, Identity: core.Identity{ID: "ann", Attrs: map[string]string{"org": "acme"}}}
	for i, o := range []core.Override{{IP: netip.PrefixFrom(peer, 16)}, {IP: netip.PrefixFrom(peer, 32)}, {Attr: "org=acme"}, {Identity: "ann"}} {
		o.Policy, o.Rate, o.For = "daily", fmt.Sprint(10+i, "/day"), time.Hour
		_, err := e.Override(t.Context(), o)
		require.NoError(t, err)
		assert.EqualValues(t, 10+i, left(t, e, ann, "daily"))
	}
	assert.EqualValues(t, 7, left(t, e, user("bob"), "daily"))
	for policy, o := range map[string]core.Override{"streams": {Identity: "ann", Rate: "4"}, "all": {Rate: "4/hour"}} {
		o.Policy, o.For = policy, time.Hour
		_, err := e.Override(t.Context(), o)
		require.NoError(t, err)
		assert.EqualValues(t, 4, left(t, e, ann, policy))
	}
}

func TestAGrantEndsWithItsAnchoredPeriod(t *testing.T) {
	s := serve(t, parse(t, operated))
	acme := core.Subject{Identity: core.Identity{Attrs: map[string]string{"org": "acme"}, Anchor: s.Clock.Now().Add(8 * time.Hour)}}
	s.Exhaust(acme, "monthly")
	o, err := s.Engine.Grant(t.Context(), core.Override{Policy: "monthly", Attr: "org=acme", Units: 500, Anchor: s.Clock.Now().Add(time.Hour)}) // a wrong one
	require.NoError(t, err)
	assert.Equal(t, 8*time.Hour, o.Until.Sub(o.Since))
	assert.EqualValues(t, 500, left(t, s.Engine, acme, "monthly"))
	s.Clock.Advance(time.Hour)
	acme.Identity.Anchor = s.Clock.Now()
	assert.EqualValues(t, 500, left(t, s.Engine, acme, "monthly"), "an upgrade leaves the window open")
	s.Clock.Advance(7 * time.Hour)
	assert.EqualValues(t, 9, left(t, s.Engine, acme, "monthly"))
}

func TestOpenChargesAreNoBreach(t *testing.T) {
	s := serve(t, parse(t, "default: [{rate: 2/hour, countStatus: 401, wait: 1ms, ban: 1d}]"))
	entered, leave := make(chan struct{}, 3), make(chan struct{})
	s.handle(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { entered <- struct{}{}; <-leave }))
	var wg sync.WaitGroup
	for range 2 {
		wg.Go(func() { get(s, "/") })
		<-entered
	}
	assert.Equal(t, "1", get(s, "/").Header().Get("Retry-After"))
	close(leave)
	wg.Wait()
	assert.Equal(t, 200, get(s, "/").Code)
}

func TestAChargeThatOutlastsItsWindowStopsNoBan(t *testing.T) {
	s := serve(t, parse(t, "default: [{rate: 2/minute, countStatus: 401, wait: 1ms, ban: 1h}]"))
	s.handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.WriteHeader(http.StatusUnauthorized); r.URL.Path == "/stalls" {
			s.Clock.Advance(time.Minute)
			assert.Equal(t, []int{401, 401}, codes(s, 2, "/"))
			assert.Eventually(t, func() bool { return get(s, "/").Header().Get("Retry-After") == "3600" }, 20*time.Second, time.Millisecond)
		}
	}))
	assert.Equal(t, 401, get(s, "/stalls").Code)
}

func TestABlockReachesAWaiter(t *testing.T) {
	s, blocked := serve(t, parse(t, operated)), make(chan bool)
	s.Exhaust(user("ann"), "bucket")
	go func() {
		d, _ := s.Engine.Wait(t.Context(), user("ann"), "bucket")
		blocked <- d.Blocked()
	}()
	s.asleep(t, 1)
	_, err := s.Engine.Block(t.Context(), core.Override{Identity: "ann", For: time.Hour})
	require.NoError(t, err)
	s.Clock.Advance(time.Second)
	assert.True(t, <-blocked)
}

func TestABanOutlastsAnOutage(t *testing.T) {
	s := serve(t, parse(t, "default: [{rate: 1/minute, ban: 1h}]"))
	require.Equal(t, []int{200, 429}, codes(s, 2, "/"))
	s.Clock.Advance(2 * time.Minute)
	s.FailStore()
	assert.Equal(t, "3480", get(s, "/").Header().Get("Retry-After"))
	get(s, "/", "Peer: 192.0.2.2:1")
	assert.Equal(t, "3600", get(s, "/", "Peer: 192.0.2.2:1").Header().Get("Retry-After"))
}

func TestBansThatCannotWork(t *testing.T) {
	for policy, want := range map[string]string{
		"ban: 10ms": "from 1s", "ban: 1m, soft: true": "has done no wrong",
		"ban: 1m, key: global": "get everyone banned", "ban: 1m, key: endpoint": "get everyone banned", "ban: 1m, key: [host, endpoint]": "get everyone banned",
		"ban: 1m, algorithm: elastic-window": "a penalty of its own",
	} {
		_, err := config.Parse("limits.yaml", []byte("default: {rate: 1/day, "+policy+"}"))
		assert.ErrorContains(t, err, want)
	}
}

func TestAnAddressCanBeBlockedWhereEveryPeerIsTrusted(t *testing.T) {
	s := serve(t, parse(t, "{default: 9/hour, trustedProxies: [0.0.0.0/0, '::/0'], clientIPHeader: Fly-Client-IP}"))
	for _, client := range []string{"203.0.113.7", "2001:db8::7"} {
		addr := netip.MustParseAddr(client)
		_, err := s.Engine.Block(t.Context(), core.Override{IP: netip.PrefixFrom(addr, addr.BitLen()), For: time.Hour})
		require.NoError(t, err)
		assert.Equal(t, http.StatusTooManyRequests, get(s, "/", "Fly-Client-IP: "+client).Code)
	}
	assert.Equal(t, http.StatusOK, get(s, "/", "Fly-Client-IP: 203.0.113.8").Code)
}

func TestAnAddressCanBeExemptWhereEveryPeerIsTrusted(t *testing.T) {
	s := serve(t, parse(t, "{default: 1/hour, trustedProxies: 0.0.0.0/0, clientIPHeader: Fly-Client-IP, exempt: {ips: 203.0.113.7}}"))
	for client, second := range map[string]int{"203.0.113.7": http.StatusOK, "203.0.113.8": http.StatusTooManyRequests} {
		assert.Equal(t, http.StatusOK, get(s, "/", "Fly-Client-IP: "+client).Code)
		assert.Equal(t, second, get(s, "/", "Fly-Client-IP: "+client).Code)
	}
}
