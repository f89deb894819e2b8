package message

import (
	"fmt"
	"log/slog"
	"net/netip"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/internal/support/protect"
)

// carrierRange is the range of carriers and platforms, which netip has no name for.
var carrierRange = netip.MustParsePrefix("100.64.0.0/10")

// Address returns the address that a request counts under, and whether that is exempt.
// Only the application's ClientIP can fail.
func Address(m api.Message, set *rules.Set, log *logbook.Log) (addr netip.Addr, exempt bool, err error) {
	var found clientip.Client
	if set.ClientIP != nil && m.HTTP() != nil {
		found, err = askApplication(m, set)
		if err != nil {
			return netip.Addr{}, false, err
		}
	} else {
		found = set.Resolver.Resolve(m)
		if found.Source != clientip.Forwarded {
			warnOfProxies(m, set, found, log)
		}
	}
	addr = clientip.Unembed(found.Addr)
	return addr, !set.ExemptIPs.Empty() && isExempt(m, set, found, addr), nil
}

func askApplication(m api.Message, set *rules.Set) (clientip.Client, error) {
	var addr netip.Addr
	err := protect.Call(func() error {
		addr = set.ClientIP(m.HTTP())
		return nil
	})
	if err != nil {
		return clientip.Client{}, fmt.Errorf("ratelimit: ClientIP: %w", err)
	}
	return clientip.Client{Addr: clientip.Fold(addr), Source: clientip.Forwarded}, nil
}

// isExempt never lets a proxy's address exempt the clients behind it.
func isExempt(m api.Message, set *rules.Set, found clientip.Client, addr netip.Addr) bool {
	listed := set.ExemptIPs.Contains(addr) || addr != found.Addr && set.ExemptIPs.Contains(found.Addr)
	standsForOthers := found.Source == clientip.Fallback || found.Source == clientip.OnlyProxies
	if !listed || standsForOthers {
		return false
	}
	return found.Source == clientip.Forwarded || set.Resolver.ForwardedHeader(m) == ""
}

// warnOfProxies speaks up when a forwarded header shows that the address which
// counts is not the client's.
func warnOfProxies(m api.Message, set *rules.Set, found clientip.Client, log *logbook.Log) {
	var text string
	switch {
	case found.Source == clientip.Rewritten:
		log.Once(slog.LevelError, "", "a middleware such as chi's RealIP has replaced the peer's address, which a client can forge, so all such requests count as one; "+
			"remove that middleware or mount it after this one, and list your proxies in trustedProxies")
		return
	case found.Source == clientip.OnlyProxies:
		text = "a forwarded header names only trusted proxies, so all clients behind the first of them count as one, and none is exempt; " +
			"if that is a client, take it out of trustedProxies; if it is a proxy, have the next one trust it and append to the header"
	case found.Source != clientip.Peer:
		text = "a trusted proxy's request names no usable client in clientIPHeader, so such requests count as the proxy's; check that header's name and format"
	case isNearby(found.Addr):
		text = "ignoring a forwarded header, so all clients behind this peer count as one; " +
			"if it is your proxy, list it in trustedProxies or after the rate in MustRate, and set clientIPHeader if it writes another header"
	default:
		return
	}
	header := set.Resolver.ForwardedHeader(m)
	if header == "" || log.Said("", text) {
		return
	}
	peer := "unix"
	if found.Addr.IsValid() {
		peer = found.Addr.String()
	}
	log.Once(slog.LevelWarn, "", text, slog.String("peer", peer), slog.String("header", header), slog.String("clientIPHeader", set.Resolver.Header))
}

// isNearby reports whether a peer is likely to be the service's own proxy.
func isNearby(peer netip.Addr) bool {
	// Every request comes here, so the first byte of the ranges below rules out most.
	if peer.Is4() {
		switch peer.As4()[0] {
		case 10, 100, 127, 169, 172, 192:
		default:
			return false
		}
	}
	onThisHost := !peer.IsValid() || peer.IsLoopback()
	return onThisHost || peer.IsPrivate() || peer.IsLinkLocalUnicast() || carrierRange.Contains(peer)
}
