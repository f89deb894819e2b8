package fromhttp

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"

	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
)

// sharedSpace is the range of carriers and platforms that netip has no name for.
var sharedSpace = netip.MustParsePrefix("100.64.0.0/10")

// Address sets a client's address from its request, and whether that is exempt.
// Only the application's ClientIP can fail.
func Address(c *decide.Client, log *logbook.Log) error {
	set, r := c.Rules, c.HTTP
	var found clientip.Client
	if set.Spec.ClientIP == nil {
		if found = set.Resolver.Resolve(r); found.Source != clientip.Forwarded && len(r.Header) > 0 {
			warnOfProxies(set, r, found, log)
		}
	} else {
		addr, err := ownAddress(set, r)
		if err != nil {
			return err
		}
		found = clientip.Client{Addr: addr, Source: clientip.Forwarded}
	}
	c.Addr = clientip.Unembed(found.Addr)
	// A proxy's address never exempts the clients behind it.
	c.ExemptAddr = !set.ExemptIPs.Empty() && (set.ExemptIPs.Contains(c.Addr) || c.Addr != found.Addr && set.ExemptIPs.Contains(found.Addr)) &&
		(found.Source == clientip.Forwarded || found.Source != clientip.Fallback && set.Resolver.ForwardedHeader(r) == "")
	return nil
}

func ownAddress(set *rules.Set, r *http.Request) (addr netip.Addr, err error) {
	if err := decide.Protect(func() error { addr = set.Spec.ClientIP(r); return nil }); err != nil {
		return addr, fmt.Errorf("ratelimit: ClientIP: %w", err)
	}
	return clientip.Fold(addr), nil
}

// warnOfProxies speaks up when a forwarded header shows that the address which
// counts is not the client's.
func warnOfProxies(set *rules.Set, r *http.Request, found clientip.Client, log *logbook.Log) {
	var message string
	level := slog.LevelWarn
	switch addr := found.Addr; {
	case found.Source != clientip.Fallback && clientip.LacksPort(r.RemoteAddr, addr):
		level, message = slog.LevelError, "a middleware such as chi's RealIP has replaced the peer's address by a header's, so a client that forges it gets a fresh quota; "+
			"remove that middleware or mount it after this one, and list your proxies in trustedProxies"
	case found.Source != clientip.Peer:
		message = "a trusted proxy's request names no usable client in clientIPHeader, so such requests count as the proxy's; check that header's name and format"
	case !addr.IsValid() || addr.IsPrivate() || addr.IsLoopback() || addr.IsLinkLocalUnicast() || sharedSpace.Contains(addr):
		message = "ignoring a forwarded header, so all clients behind this peer count as one; " +
			"if it is your proxy, list it in trustedProxies and name its header in clientIPHeader"
	default:
		return
	}
	if header := set.Resolver.ForwardedHeader(r); header != "" && !log.Said("", message) {
		peer := "unix"
		if found.Addr.IsValid() {
			peer = found.Addr.String()
		}
		log.Once(level, "", message, slog.String("peer", peer), slog.String("header", header), slog.String("clientIPHeader", set.Resolver.Header))
	}
}
