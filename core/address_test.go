package core_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter/httpadapter"
	"github.com/ratelimit/ratelimit/core/store"
)

func TestUntrustedNearbyProxyIsLoggedOnce(t *testing.T) {
	for peer, warnings := range map[string]int{"10.0.0.1:1": 1, "127.0.0.1:1": 1, "@": 1, "169.254.8.1:1": 1, "100.100.0.1:1": 1, "192.0.2.1:1": 0} {
		s := serve(t, parse(t, "default: 1/hour"))
		get(s, "/", "Peer: "+peer)
		assert.Empty(t, s.log.String())
		assert.Equal(t, []int{429, 429}, codes(s, 2, "/", "Peer: "+peer, "X-Forwarded-For: 198.51.100.1"))
		assert.Equal(t, warnings, s.log.Count("list it in trustedProxies"), peer)
	}
}

func TestProxyOnAUnixSocket(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: serve(t, parse(t, "{default: 1/hour, trustedProxies: unix}"))}}
	server.Start()
	defer server.Close()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", socket)
	}}}
	var got []int
	for _, forwarded := range []string{"198.51.100.1", "198.51.100.2", "198.51.100.1", "junk", "other junk"} {
		r, err := http.NewRequest(http.MethodGet, "http://localhost/", http.NoBody)
		require.NoError(t, err)
		r.Header.Set("X-Forwarded-For", forwarded)
		res, err := client.Do(r)
		require.NoError(t, err)
		require.NoError(t, res.Body.Close())
		got = append(got, res.StatusCode)
	}
	assert.Equal(t, []int{200, 200, 429, 200, 429}, got)
}

func TestAddressIsReadOnceAndOnlyUnderALimit(t *testing.T) {
	reads := 0
	cfg := parse(t, "{default: [1/hour, 5/minute, {rate: 5/s, key: [ip, identity]}], routes: {/free: off}}")
	cfg.ClientIP = func(r *http.Request) netip.Addr {
		reads++
		return netip.MustParseAddr(r.Header.Get("Own"))
	}
	s := serve(t, cfg)
	s.handle(after(s.Engine, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" {
			assert.Equal(t, "198.51.100.1", httpadapter.ClientIP(s.Engine, r).String())
		}
	})))
	get(s, "/free")
	assert.Zero(t, reads)
	get(s, "/", "Own: ::ffff:198.51.100.1", "User: a")
	assert.Equal(t, 1, reads)
	assert.Equal(t, 429, get(s, "/", "Own: 198.51.100.1").Code)
}

func TestIPv6Prefix(t *testing.T) {
	s := serve(t, parse(t, "{default: 1/hour, ipv6Prefix: 48}"))
	assert.Equal(t, 200, get(s, "/", "Peer: [2001:db8:1:1::1]:1").Code)
	assert.Equal(t, 429, get(s, "/", "Peer: [2001:db8:1:ffff::1]:1").Code)
	assert.Equal(t, 200, get(s, "/", "Peer: [2001:db8:0:1::1]:1").Code)
}

func TestKeySizeIsBounded(t *testing.T) {
	cfg := parse(t, "default: [{rate: 1/hour, key: 'header:K'}]")
	cfg.Store = hookedStore{hook: func(_ context.Context, _ store.Verb, ops []store.Op) error {
		assert.LessOrEqual(t, len(ops[0].Key), 66)
		return nil
	}}
	h := before(start(t, cfg), ok)
	for _, size := range []int{63, 64, 1 << 20} {
		assert.Equal(t, []int{200, 429}, codes(h, 2, "/", "K: "+strings.Repeat("x", size)+"a"))
		assert.Equal(t, 200, get(h, "/", "K: "+strings.Repeat("x", size)+"b").Code)
	}
}

func TestHostIsAHeaderKey(t *testing.T) {
	s := serve(t, core.Config{Default: core.List{{Rate: "1/hour", Key: []string{"Header: host"}}}})
	assert.Equal(t, 200, get(s, "http://a.example/").Code)
	assert.Equal(t, 429, get(s, "http://A.example/").Code)
	assert.Equal(t, 200, get(s, "http://b.example/").Code)
}

func TestOnlyAnUntrustedPeerIsWarnedOf(t *testing.T) {
	s := serve(t, parse(t, "{trustedProxies: 10.0.0.1, default: 9/hour}"))
	get(s, "/", "Peer: 10.0.0.1:1", "X-Forwarded-For: 192.168.0.1")
	assert.Empty(t, s.log.String())
	get(s, "/", "Peer: 10.0.0.2:1", "X-Forwarded-For: 192.168.0.1")
	assert.Equal(t, 1, s.log.Count("peer=10.0.0.2"))
}

func TestAnAddressGivenBesideARequestIsNotExempt(t *testing.T) {
	e, r := serve(t, parse(t, "{exempt: {ips: 192.0.2.1}, default: 9/hour}")).Engine, httptest.NewRequest(http.MethodGet, "/", http.NoBody)
	assert.Equal(t, peer, httpadapter.ClientIP(e, r))
	assert.EqualValues(t, 1, left(t, e, core.Subject{IP: peer, Request: r}, "1/hour"))
}

func TestATrustedProxysUnusableHeaderIsLoggedOnce(t *testing.T) {
	for header, warnings := range map[string]int{"X-Forwarded-For: junk": 1, "X-Real-IP: 198.51.100.1": 1, "X-Forwarded-For: 198.51.100.1": 0, "User-Agent: health check": 0} {
		s := serve(t, parse(t, "{trustedProxies: 192.0.2.1, default: 9/hour}"))
		codes(s, 3, "/", header)
		assert.Equal(t, warnings, s.log.Count("names no usable client"), header)
		assert.Equal(t, warnings, s.log.Count("\n"), header)
	}
}

func TestAServerlessPeerNeedsNoPort(t *testing.T) {
	s := serve(t, parse(t, "default: 1/hour"))
	for _, peer := range []string{"198.51.100.1", "198.51.100.2", "2001:db8::1"} {
		assert.Equal(t, []int{200, 429}, codes(s, 2, "/", "Peer: "+peer, "X-Forwarded-For: "+peer))
	}
	assert.Empty(t, s.log.String())
}

// On Lambda behind an ALB, RemoteAddr is empty.
func TestTheAdviceForAPeerWithoutAnAddressWorks(t *testing.T) {
	s := serve(t, parse(t, "default: 1/hour"))
	send := func(client string) []int { return codes(s, 2, "/", "Peer: ", "X-Forwarded-For: 192.0.2.99, "+client) }
	assert.Equal(t, []int{200, 429}, send("198.51.100.1"))
	assert.Equal(t, []int{429, 429}, send("198.51.100.2"))
	assert.Regexp(t, "list it in trustedProxies.* peer=unix", s.log.String())

	require.NoError(t, s.Engine.Reload(parse(t, "{default: 1/hour, trustedProxies: unix}")))
	assert.Equal(t, []int{200, 429}, send("198.51.100.1"))
	assert.Equal(t, []int{200, 429}, send("198.51.100.2"))
}

// An ingress that replaces the header names the balancer in front of it.
func TestAForwardedProxyIsNeverExempt(t *testing.T) {
	s := serve(t, parse(t, "{default: 1/hour, trustedProxies: [10.0.0.0/16], exempt: {ips: [10.0.0.0/8]}}"))
	assert.Equal(t, []int{200, 200}, codes(s, 2, "/", "Peer: 10.0.1.1:1", "X-Forwarded-For: 10.9.0.1"), "a client of the inner network")
	assert.Equal(t, []int{200, 200}, codes(s, 2, "/", "Peer: 10.0.1.1:1"), "the proxy's own request")
	assert.Empty(t, s.log.String())
	assert.Equal(t, []int{200, 429, 429}, codes(s, 3, "/", "Peer: 10.0.1.1:1", "X-Forwarded-For: 10.0.2.1"))
	assert.Equal(t, 1, s.log.Count("append to the header"))
}

func TestMustRateBehindABalancer(t *testing.T) {
	h := before(core.MustRate("1/hour", "10.0.0.0/8"), http.NotFoundHandler())
	for _, client := range []string{"198.51.100.1", "198.51.100.2"} {
		assert.Equal(t, []int{404, 429}, codes(h, 2, "/", "Peer: 10.0.0.1:1", "X-Forwarded-For: "+client))
	}
	assert.Equal(t, 429, get(h, "/", "Peer: 198.51.100.1:1", "X-Forwarded-For: 198.51.100.3").Code)
	assert.PanicsWithValue(t, `ratelimit: trustedProxies.0: "5/second" is not an address or a range; write it as 192.0.2.1 or 10.0.0.0/8, or unix`+
		` (the arguments are the rates, as in "5/second; 100/hour", and then the proxies)`,
		func() { core.MustRate("1/hour", "5/second") })
}

func TestWarningsOfArithmetic(t *testing.T) {
	for file, want := range map[string]string{
		"default: {rate: 1/10s, algorithm: sliding-window}":                                                    "refuses up to half",
		"default: [9/s, {rate: 99/m, algorithm: sliding-window, plans: {tiny: 9/m}}]":                          "refuses up to half",
		"default: [9/s, {rate: 50/m, cost: 100, settle: true, plans: {pro: 500/m}}]":                           "the estimate of 100 never fits in 50/m",
		"{policies: {p: {rate: 50/m, settle: true, plans: {pro: 500/m}}}, default: [9/s, {use: p, cost: 60}]}": "the estimate of 60 never fits in 50/m",
	} {
		warnings, err := parse(t, file).Check()
		require.NoError(t, err)
		require.Len(t, warnings, 1, file)
		assert.Contains(t, warnings[0].Message, want)
	}
}
