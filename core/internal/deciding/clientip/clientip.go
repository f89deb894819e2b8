// Package clientip finds out which address a request came from, believing only
// the socket and the proxies that it was told to trust.
package clientip

import (
	"encoding/binary"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/api"
)

// Resolver reads client addresses. The zero value trusts no proxy.
type Resolver struct {
	Proxies   Ranges
	TrustUnix bool
	// Header is the canonical name of the one header that proxies write.
	Header string
}

// Client is a resolved address.
type Client struct {
	// Addr is the zero value for a peer without an address. It may still embed an
	// IPv4 client: see Unembed.
	Addr netip.Addr
	// Source says how Addr was found.
	Source Source
	// LacksPort says that the peer is not written as a socket gives it, so something has replaced it.
	LacksPort bool
}

// Source is the origin of a client's address.
type Source uint8

// Where an address can come from.
const (
	Peer      Source = iota // the socket, with no header read
	Proxy                   // a trusted proxy, which sent no header
	Forwarded               // a trusted proxy named it
	Fallback                // a trusted proxy, which named no usable client
)

// maxHops bounds the work on a header, together with maxHop.
const maxHops = 64

// Resolve returns the request's client. Each proxy appends its own peer to the header,
// so we read it from the end, and believe it up to the first address that we do not trust.
func (res *Resolver) Resolve(m api.Message) Client {
	peer := m.Peer()
	client := Client{Addr: parseAddr(peer)}
	client.LacksPort = lacksPort(peer, client.Addr)
	trusted := res.Proxies.Contains(client.Addr) || res.TrustUnix && OnUnixSocket(m)
	if !trusted {
		return client
	}
	client.Source = Proxy
	hops := 0
	for _, line := range slices.Backward(m.Header(res.Header)) {
		for ; line != ""; hops++ {
			var hop string
			line, hop = lastHop(line, res.Header == "Forwarded")
			if hop == "" && hops < maxHops {
				continue
			}
			addr := res.parseHop(hop)
			if !addr.IsValid() || hops >= maxHops {
				return Client{Addr: client.Addr, Source: Fallback}
			}
			client = Client{Addr: addr, Source: Forwarded}
			if !res.Proxies.Contains(addr) {
				return client
			}
		}
	}
	return client
}

func (res *Resolver) parseHop(hop string) netip.Addr {
	// CloudFront always adds a port, and puts no brackets around IPv6.
	if res.Header == "Cloudfront-Viewer-Address" && !strings.HasPrefix(hop, "[") {
		hop = hop[:max(strings.LastIndexByte(hop, ':'), 0)]
	}
	return parseAddr(hop)
}

// lacksPort reports whether a peer's text is not what a socket gives.
func lacksPort(text string, addr netip.Addr) bool {
	if !addr.IsValid() || text[0] == '[' {
		return false
	}
	return addr.Is6() || strings.LastIndexByte(text, ':') <= strings.LastIndexByte(text, '.')
}

// ForwardedHeader returns the name of a header by which the request claims to
// come from someone else, or "".
func (res *Resolver) ForwardedHeader(m api.Message) string {
	for _, name := range [...]string{res.Header, "X-Forwarded-For", "Forwarded", "X-Real-Ip", "Cf-Connecting-Ip", "True-Client-Ip", "Fly-Client-Ip"} {
		if len(m.Header(name)) > 0 {
			return name
		}
	}
	return ""
}

// OnUnixSocket reports whether the request came over a Unix socket.
func OnUnixSocket(m api.Message) bool {
	_, unix := m.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return unix || m.Peer() == "@"
}

// Fold returns the one spelling of an address: no zone, and IPv4 unmapped.
func Fold(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }

// parseAddr reads an address with or without port, brackets and zone. Anything
// else gives the zero value.
func parseAddr(text string) netip.Addr {
	if addr, ok := parseIPv4(text); ok {
		return addr
	}
	return parseAny(text)
}

// parseIPv4 reads the usual peer in one pass, several times as fast as parseAny
// ("Echo middleware" in examples/bench). FuzzAddress keeps the two in step.
func parseIPv4(text string) (_ netip.Addr, ok bool) {
	var addr, field uint32
	var digits, dots, i int
	for ; i < len(text) && text[i] != ':'; i++ {
		c := text[i]
		leadingZero := digits > 0 && field == 0
		switch {
		case '0' <= c && c <= '9' && !leadingZero && field < 100:
			field = field*10 + uint32(c-'0')
			digits++
		case c == '.' && digits > 0 && field <= 255:
			addr = addr<<8 | field
			field, digits = 0, 0
			dots++
		default:
			return netip.Addr{}, false
		}
	}
	complete := dots == 3 && digits > 0 && field <= 255
	onlyAPortFollows := i == len(text) || strings.IndexByte(text[i+1:], ':') < 0
	var bytes [4]byte
	binary.BigEndian.PutUint32(bytes[:], addr<<8|field)
	return netip.AddrFrom4(bytes), complete && onlyAPortFollows
}

func parseAny(text string) netip.Addr {
	if bracketed, ok := strings.CutPrefix(text, "["); ok {
		text, _, _ = strings.Cut(bracketed, "]")
	} else if host, port, ok := strings.Cut(text, ":"); ok && strings.IndexByte(port, ':') < 0 {
		text = host
	}
	if text == "" || text == "@" { // spares a Unix peer the cost of an error
		return netip.Addr{}
	}
	addr, _ := netip.ParseAddr(text)
	return Fold(addr)
}
