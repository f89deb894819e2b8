package clientip

import (
	"context"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/internal/deciding/httpmessage"
)

func resolve(header, peer string, lines ...string) Client {
	res := Resolver{Proxies: NewRanges([]netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fe80::/10")}), TrustUnix: true, Header: header}
	return res.Resolve(httpmessage.Of(&http.Request{RemoteAddr: peer, Header: http.Header{header: lines}}))
}

func TestResolve(t *testing.T) {
	const xff, proxy = "X-Forwarded-For", "10.0.0.1:1"
	for _, c := range []struct {
		header, peer string
		lines        []string
		want         string
		source       Source
	}{
		{xff, "192.0.2.1:1", []string{"198.51.100.1"}, "192.0.2.1", Peer},
		{xff, "192.0.2.1", nil, "192.0.2.1", Peer},
		{xff, "[::ffff:192.0.2.1]:1", nil, "192.0.2.1", Peer},
		{xff, "", []string{"203.0.113.1, 198.51.100.1"}, "198.51.100.1", Forwarded},
		{xff, proxy, nil, "10.0.0.1", Proxy},
		{xff, "@", []string{"198.51.100.1"}, "198.51.100.1", Forwarded},
		{xff, "[fe80::1%eth0]:1", []string{"[2001:DB8::1%x]:80"}, "2001:db8::1", Forwarded},
		{xff, "[::ffff:10.0.0.1]:1", []string{"2001:db8::1"}, "2001:db8::1", Forwarded},
		{xff, proxy, []string{"203.0.113.1", "198.51.100.1, 10.0.0.2", "10.0.0.3,, "}, "198.51.100.1", Forwarded},
		{xff, proxy, []string{"10.0.0.3, 10.0.0.2"}, "10.0.0.3", OnlyProxies},
		{xff, proxy, []string{"198.51.100.1, unknown, 10.0.0.2"}, "10.0.0.2", Fallback},
		{xff, proxy, []string{`"open, 198.51.100.1`}, "198.51.100.1", Forwarded},
		{xff, proxy, []string{"198.51.100.1" + strings.Repeat(",10.0.0.2", maxHops-1)}, "198.51.100.1", Forwarded},
		{xff, proxy, []string{"198.51.100.1" + strings.Repeat(",10.0.0.2", maxHops)}, "10.0.0.2", Fallback},
		{xff, proxy, []string{"198.51.100.1" + strings.Repeat(",", 1<<20)}, "10.0.0.1", Fallback},
		{xff, proxy, []string{strings.Repeat(" ", 1<<20) + "198.51.100.1"}, "10.0.0.1", Fallback},
		{xff, proxy, []string{strings.Repeat("x", 1<<20) + ",198.51.100.1"}, "198.51.100.1", Forwarded},
		{xff, proxy, []string{"198.51.100.1" + strings.Repeat(",", maxHops+1)}, "10.0.0.1", Fallback},
		{xff, proxy, []string{strings.Repeat(",", maxHops+2)}, "10.0.0.1", Fallback},
		{"Forwarded", proxy, []string{"for=198.51.100.1, ,"}, "198.51.100.1", Forwarded},
		{"Forwarded", proxy, []string{`"for=198.51.100.1"`}, "10.0.0.1", Fallback},
		{"X-Real-Ip", proxy, []string{"203.0.113.1", "198.51.100.1"}, "198.51.100.1", Forwarded},
		{"Forwarded", proxy, []string{`for=203.0.113.1, proto=https; For="[2001:db8::1]:80";by=10.0.0.1, for=10.0.0.2`}, "2001:db8::1", Forwarded},
		{"Forwarded", proxy, []string{`for="203.0.113.1, for=198.51.100.1`}, "198.51.100.1", Forwarded},
		{"Forwarded", proxy, []string{`for=198.51.100.1;host="a\",for=203.0.113.1;for=203.0.113.2;\\"`}, "198.51.100.1", Forwarded},
		{"Forwarded", proxy, []string{"for=203.0.113.1, for=_hidden"}, "10.0.0.1", Fallback},
		{"Forwarded", proxy, []string{"for=203.0.113.1, proto=https"}, "10.0.0.1", Fallback},
		{"Forwarded", proxy, []string{`for=203.0.113.1, for=""`}, "10.0.0.1", Fallback},
	} {
		got := resolve(c.header, c.peer, c.lines...)
		assert.Equal(t, c.want, got.Addr.String(), "%s %.80q", c.peer, c.lines)
		assert.Equal(t, c.source, got.Source, "%s %.80q", c.peer, c.lines)
	}
}

func TestPeersWithoutAnAddress(t *testing.T) {
	forwarded := Client{Addr: netip.MustParseAddr("198.51.100.1"), Source: Forwarded}
	for _, c := range []struct {
		peer             string
		listener         net.Addr
		byDefault, trust Client
	}{
		{"", nil, Client{}, forwarded},
		{"@", nil, Client{}, forwarded},
		{"bufconn", nil, Client{}, forwarded},
		{"/run/proxy.sock", &net.UnixAddr{}, Client{}, forwarded},
		// A middleware has put a client's text there.
		{"", &net.TCPAddr{}, Client{Source: Rewritten}, Client{Source: Rewritten}},
		{"@", &net.TCPAddr{}, Client{Source: Rewritten}, Client{Source: Rewritten}},
		{"junk", &net.UDPAddr{}, Client{Source: Rewritten}, Client{Source: Rewritten}},
	} {
		res := Resolver{Header: "X-Forwarded-For"}
		ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, c.listener)
		m := httpmessage.Of(&http.Request{RemoteAddr: c.peer, Header: http.Header{res.Header: {"198.51.100.1"}}}).WithContext(ctx)
		assert.Equal(t, c.byDefault, res.Resolve(m), c.peer)
		res.TrustUnix = true
		assert.Equal(t, c.trust, res.Resolve(m), c.peer)
	}
}

func TestParseRange(t *testing.T) {
	for text, want := range map[string]string{"10.1.2.3/8": "10.0.0.0/8", "::ffff:10.0.0.0/104": "10.0.0.0/8", "::ffff:10.0.0.1": "10.0.0.1/32", "\t::1\t": "::1/128",
		"::ffff:0:0/96": "0.0.0.0/0", "::ffff:0:0/95": "::fffe:0:0/95", "2001:db8::/112": "2001:db8::/112"} {
		got, err := ParseRange(text)
		require.NoError(t, err)
		assert.Equal(t, want, got.String())
	}
}

// Whatever a client sends, the address that our proxy appends is the answer.
func FuzzForwarded(f *testing.F) {
	for _, seed := range []string{"", "203.0.113.1", `for="`, `for=10.0.0.1;host="\`, "10.0.0.1,"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, sent string) {
		want := netip.MustParseAddr("198.51.100.1")
		require.Equal(t, want, resolve("X-Forwarded-For", "10.0.0.1:1", sent+", 198.51.100.1").Addr)
		host := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(sent[:min(len(sent), 255)])
		require.Equal(t, want, resolve("Forwarded", "10.0.0.1:1", sent+`, for=198.51.100.1;host="`+host+`"`).Addr)
		require.Empty(t, resolve("Forwarded", "10.0.0.1:1", sent).Addr.Zone())
	})
}

func FuzzAddress(f *testing.F) {
	for _, seed := range []string{
		"1.2.3.4", "0.10.100.255:80", "1.2.3.256", "256.2.3.4", "1.2.3.1000", "1.02.3.4", "1.2.3.00", "1.2.3", "1.2.3.", "1..3.4",
		"1.2.3.4.5", "1.2.3.4:1:2", "1.2.3.4 ", "1.2.3./", "255.9.99.0", "1.2.3.a", "1-2-3-4", "1.2.3.4::", "1.2.3.4294967297", "::1.2.3.4", ":", "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want := parseAny(text)
		require.Equal(t, want, parseAddr(text))
		_, _, quick := parseIPv4(text)
		require.Equal(t, want.Is4() && strings.Count(text, ":") < 2 && text[0] != '[', quick)
	})
}

func TestRangesAgreeWithTheirPrefixes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	address := func() netip.Addr {
		if random.IntN(2) == 0 {
			return netip.AddrFrom4([4]byte{10, 0, byte(random.IntN(8)), byte(random.IntN(256))})
		}
		return netip.AddrFrom16([16]byte{0x20, 14: byte(random.IntN(8)), 15: byte(random.IntN(256))})
	}
	for range 200 {
		var prefixes []netip.Prefix
		for range random.IntN(12) {
			addr := address()
			prefixes = append(prefixes, netip.PrefixFrom(addr, addr.BitLen()-random.IntN(10)).Masked())
		}
		ranges := NewRanges(prefixes)
		for range 100 {
			addr := address()
			assert.Equal(t, slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(addr) }), ranges.Contains(addr), "%v in %v", addr, prefixes)
		}
		assert.False(t, ranges.Contains(netip.Addr{}))
	}
}
