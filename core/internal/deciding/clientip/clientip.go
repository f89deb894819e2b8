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
	Proxies Ranges
	// TrustUnix trusts every peer without an address: on a Unix socket, in this process, or a serverless platform.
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
	Peer        Source = iota // the socket, with no header read
	Proxy                     // a trusted proxy, which sent no header
	Forwarded                 // a trusted proxy named it
	Fallback                  // a trusted proxy, which named no usable client
	OnlyProxies               // a trusted proxy, which named another and nobody behind that
	Rewritten                 // nowhere: middleware has replaced the socket's peer, perhaps by a client's header
)

// maxHops bounds the work on a header, together with maxHop.
const maxHops = 64

// Resolve returns the request's client. Each proxy appends its own peer to the header,
// so we read it from the end, and believe it up to the first address that we do not trust.
func (res *Resolver) Resolve(m api.Message) Client {
	peer, lacksPort := parsePeer(m.Peer())
	untrusted := Client{Addr: peer, Source: Peer}
	if isRewritten(m, peer, lacksPort) {
		peer = netip.Addr{}
		untrusted = Client{Source: Rewritten}
	}
	trusted := res.Proxies.Contains(peer) || res.TrustUnix && hasNoAddress(m, peer)
	if !trusted {
		return untrusted
	}
	client := Client{Addr: peer, Source: Proxy}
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
			if !res.Proxies.Contains(addr) || res.Proxies.hasAllOfFamily(addr) { // such a list does not say which are proxies
				return Client{Addr: addr, Source: Forwarded}
			}
			client = Client{Addr: addr, Source: OnlyProxies}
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

// parsePeer is parseAddr that also tells whether the text is not what a socket gives.
func parsePeer(text string) (_ netip.Addr, lacksPort bool) {
	if addr, hasPort, ok := parseIPv4(text); ok {
		return addr, !hasPort
	}
	addr := parseAny(text)
	hasPort := strings.Contains(text, "]:")
	return addr, addr.IsValid() && !hasPort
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

// isRewritten reports whether a peer is none that the request's listener can have given. An
// adapter for a serverless platform makes up its requests, and may give no port or nothing at all.
func isRewritten(m api.Message, peer netip.Addr, lacksPort bool) bool {
	if peer.IsValid() {
		return lacksPort && localAddr(m) != nil
	}
	return cameOverIP(m)
}

// hasNoAddress reports whether the request's real peer has none.
func hasNoAddress(m api.Message, peer netip.Addr) bool {
	_, onUnixSocket := localAddr(m).(*net.UnixAddr)
	return onUnixSocket || !peer.IsValid() && !cameOverIP(m)
}

func cameOverIP(m api.Message) bool {
	switch localAddr(m).(type) {
	case *net.TCPAddr, *net.UDPAddr:
		return true
	default:
		return false
	}
}

// localAddr returns that of the listener from which a server has read the request, or nil.
func localAddr(m api.Message) net.Addr {
	addr, _ := m.Context().Value(http.LocalAddrContextKey).(net.Addr)
	return addr
}

// Fold returns the one spelling of an address: no zone, and IPv4 unmapped.
func Fold(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }

// parseAddr reads an address with or without port, brackets and zone. Anything
// else gives the zero value.
func parseAddr(text string) netip.Addr {
	addr, _ := parsePeer(text)
	return addr
}

// parseIPv4 reads the usual peer in one pass, several times as fast as parseAny
// ("Echo middleware" in examples/bench). FuzzAddress keeps the two in step.
func parseIPv4(text string) (_ netip.Addr, hasPort, ok bool) {
	var addr uint32
	at := 0
	for i := range 4 {
		if i > 0 {
			if at == len(text) || text[at] != '.' {
				return netip.Addr{}, false, false
			}
			at++
		}
		start, number := at, 0
		for ; at < len(text) && text[at]-'0' <= 9 && number <= 255; at++ {
			number = number*10 + int(text[at]-'0')
		}
		leadingZero := at-start > 1 && text[start] == '0'
		if at == start || leadingZero || number > 255 {
			return netip.Addr{}, false, false
		}
		addr = addr<<8 | uint32(number)
	}
	hasPort = at < len(text)
	ok = !hasPort || text[at] == ':' && strings.IndexByte(text[at+1:], ':') < 0
	var bytes [4]byte
	binary.BigEndian.PutUint32(bytes[:], addr)
	return netip.AddrFrom4(bytes), hasPort, ok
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

// CoversProxy reports whether a range has a trusted proxy in it. Where every address is
// trusted, the list does not say which are proxies, and so no range is known to have one.
func (res *Resolver) CoversProxy(r netip.Prefix) bool {
	return res.Proxies.Overlaps(r) && !res.Proxies.hasAllOfFamily(r.Addr())
}
