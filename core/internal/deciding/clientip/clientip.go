// Package clientip finds out which address a request came from, believing only
// the socket and the proxies that it was told to trust.
package clientip

import (
	"encoding/binary"
	"net"
	"net/http"
	"net/netip"
	"strings"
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

// Resolve returns the request's client.
func (res *Resolver) Resolve(r *http.Request) Client {
	client := Client{Addr: parseAddr(r.RemoteAddr)}
	if !res.Proxies.Contains(client.Addr) && (!res.TrustUnix || !OnUnixSocket(r)) {
		return client
	}
	client.Source = Proxy
	lines, hops := r.Header[res.Header], 0
	for i := len(lines) - 1; i >= 0; i-- {
		for rest := lines[i]; rest != ""; hops++ {
			var hop string
			if rest, hop = lastHop(rest, res.Header == "Forwarded"); hop == "" && hops < maxHops {
				continue
			}
			if res.Header == "Cloudfront-Viewer-Address" && hop != "" && hop[0] != '[' { // it always has a port, and no brackets
				hop = hop[:max(strings.LastIndexByte(hop, ':'), 0)]
			}
			addr := parseAddr(hop)
			if !addr.IsValid() || hops >= maxHops {
				return Client{Addr: client.Addr, Source: Fallback}
			}
			if client = (Client{Addr: addr, Source: Forwarded}); !res.Proxies.Contains(addr) {
				return client
			}
		}
	}
	return client
}

// LacksPort reports whether a peer's text is not what a socket gives.
func LacksPort(text string, addr netip.Addr) bool {
	return addr.IsValid() && text[0] != '[' && (addr.Is6() || strings.LastIndexByte(text, ':') <= strings.LastIndexByte(text, '.'))
}

// ForwardedHeader returns the name of a header by which the request claims to
// come from someone else, or "".
func (res *Resolver) ForwardedHeader(r *http.Request) string {
	for _, name := range [...]string{res.Header, "X-Forwarded-For", "Forwarded", "X-Real-Ip", "Cf-Connecting-Ip", "True-Client-Ip", "Fly-Client-Ip"} {
		if len(r.Header[name]) > 0 {
			return name
		}
	}
	return ""
}

// OnUnixSocket reports whether the request came over a Unix socket.
func OnUnixSocket(r *http.Request) bool {
	_, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return unix || r.RemoteAddr == "@"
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
	i, digits, dots := 0, 0, 0
	for ; i < len(text) && text[i] != ':'; i++ {
		switch c := text[i]; {
		case c-'0' <= 9 && (field > 0 || digits == 0) && field < 100:
			field, digits = field*10+uint32(c-'0'), digits+1
		case c == '.' && digits > 0 && field <= 255:
			addr, field, digits, dots = addr<<8|field, 0, 0, dots+1
		default:
			return netip.Addr{}, false
		}
	}
	var bytes [4]byte
	binary.BigEndian.PutUint32(bytes[:], addr<<8|field)
	return netip.AddrFrom4(bytes), dots == 3 && digits > 0 && field <= 255 && (i == len(text) || strings.IndexByte(text[i+1:], ':') < 0)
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
