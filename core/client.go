package core

import (
	"log/slog"
	"net/http"
	"net/netip"

	"github.com/ratelimit/ratelimit/core/internal/clientip"
)

// ClientIP returns the address that the engine counts the request under, or the
// zero value if the peer has none.
func (e *Engine) ClientIP(r *http.Request) netip.Addr {
	// The lock is taken when a policy's function asks from within a stage.
	if v := e.visitOf(r.Context()); v != nil && v.mu.TryLock() {
		defer v.mu.Unlock()
		return v.flow.client().Addr
	}
	f := flow{engine: e, rules: e.rules.Load(), http: r}
	return f.client().Addr
}

// client reads the client's address on first use.
func (f *flow) client() *clientip.Client {
	if !f.addressKnown {
		f.address, f.addressKnown = f.readAddress(), true
	}
	return &f.address
}

// lacksAddress reports a Subject that has neither an IP nor a Request.
func (f *flow) lacksAddress() bool { return f.http == nil && !f.address.Addr.IsValid() }

func (f *flow) readAddress() clientip.Client {
	if own := f.rules.config.ClientIP; own != nil {
		return clientip.Client{Addr: clientip.Fold(own(f.http)), Source: clientip.Forwarded}
	}
	client := f.rules.resolver.Resolve(f.http)
	if client.Source == clientip.Peer && !f.engine.warnedOfProxy.Load() {
		f.warnOfProxy(client.Addr)
	}
	return client
}

// warnOfProxy speaks up when a nearby peer looks like a proxy that we were not
// told of, as then all its clients share one counter.
func (f *flow) warnOfProxy(peer netip.Addr) {
	if peer.IsValid() && !peer.IsPrivate() && !peer.IsLoopback() {
		return
	}
	header := f.rules.resolver.ForwardedHeader(f.http)
	if header == "" || f.engine.warnedOfProxy.Swap(true) {
		return
	}
	name := "unix"
	if peer.IsValid() {
		name = peer.String()
	}
	f.engine.log.Warn("ratelimit: ignoring a forwarded header, so all clients behind this peer count as one; "+
		"if it is your proxy, list it in trustedProxies and name its header in clientIPHeader",
		slog.String("peer", name), slog.String("header", header))
}

// exempt reports whether the client's address skips every policy. A proxy's
// address never exempts the clients behind it.
func (f *flow) exempt() bool {
	if len(f.rules.exemptIPs) == 0 || f.http == nil {
		return false
	}
	client := f.client()
	return f.rules.exemptIPs.Contains(client.Addr) &&
		(client.Source == clientip.Forwarded || client.Source == clientip.Peer && f.rules.resolver.ForwardedHeader(f.http) == "")
}
