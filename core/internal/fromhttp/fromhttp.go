// Package fromhttp reads out of an HTTP request what the engine needs to know of
// a client.
package fromhttp

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/clientip"
	"github.com/ratelimit/ratelimit/core/internal/decide"
	"github.com/ratelimit/ratelimit/core/internal/key"
	"github.com/ratelimit/ratelimit/core/internal/logbook"
	"github.com/ratelimit/ratelimit/core/internal/route"
	"github.com/ratelimit/ratelimit/core/internal/rules"
)

// Address sets a client's address from its request, and whether that is exempt.
// Only the application's ClientIP can fail.
func Address(c *decide.Client, log *logbook.Log) error {
	set, r := c.Rules, c.HTTP
	if set.Spec.ClientIP != nil {
		return ownAddress(c)
	}
	found := set.Resolver.Resolve(r)
	c.Addr = found.Addr
	if found.Source == clientip.Peer && len(r.Header) > 0 && isNearby(found.Addr) {
		warnOfProxy(set, r, found.Addr, log)
	}
	// A proxy's address never exempts the clients behind it.
	c.ExemptAddr = len(set.ExemptIPs) > 0 && set.ExemptIPs.Contains(found.Addr) &&
		(found.Source == clientip.Forwarded || found.Source == clientip.Peer && set.Resolver.ForwardedHeader(r) == "")
	return nil
}

func ownAddress(c *decide.Client) error {
	if err := decide.Protect(func() error { c.Addr = clientip.Fold(c.Rules.Spec.ClientIP(c.HTTP)); return nil }); err != nil {
		return fmt.Errorf("ratelimit: ClientIP: %w", err)
	}
	c.ExemptAddr = c.Rules.ExemptIPs.Contains(c.Addr)
	return nil
}

func isNearby(peer netip.Addr) bool { return !peer.IsValid() || peer.IsPrivate() || peer.IsLoopback() }

// warnOfProxy speaks up when a nearby peer looks like a proxy that we were not
// told of, as then all its clients share one counter.
func warnOfProxy(set *rules.Set, r *http.Request, peer netip.Addr, log *logbook.Log) {
	header := set.Resolver.ForwardedHeader(r)
	if header == "" {
		return
	}
	log.Once(slog.LevelWarn, "", "ignoring a forwarded header, so all clients behind this peer count as one; "+
		"if it is your proxy, list it in trustedProxies and name its header in clientIPHeader",
		slog.Any("peer", peerName(peer)), slog.String("header", header))
}

// peerName is spelt out only if it is logged.
type peerName netip.Addr

func (p peerName) LogValue() slog.Value {
	if addr := netip.Addr(p); addr.IsValid() {
		return slog.StringValue(addr.String())
	}
	return slog.StringValue("unix")
}

// Value returns the value of a header or query part, or "".
func Value(r *http.Request, part key.Part) string {
	switch {
	case r == nil:
		return ""
	case part.Kind == key.Header && part.Name == "Host": // the server moves it out of the header map
		return strings.ToLower(r.Host)
	case part.Kind == key.Header:
		return r.Header.Get(part.Name)
	case part.Kind == key.Query:
		return r.URL.Query().Get(part.Name)
	default:
		return ""
	}
}

// ValueByPath is Value that also reads a path parameter, as one has to in front
// of the router. prefix is what was stripped from the path.
func ValueByPath(r *http.Request, prefix string, e *rules.Endpoint, part key.Part) string {
	if part.Kind != key.Param {
		return Value(r, part)
	}
	for _, prefix := range [...]string{prefix, ""} {
		for _, path := range route.Spellings(nil, prefix, r.URL) {
			if value := e.Pattern.Value(part.Name, path); value != "" {
				return value
			}
		}
	}
	return ""
}

// Lookup is Value for a request whose route is not known.
func Lookup(r *http.Request) decide.Lookup {
	return func(_ rules.Binding, part key.Part) string { return Value(r, part) }
}
