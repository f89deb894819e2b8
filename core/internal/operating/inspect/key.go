package inspect

import (
	"fmt"
	"net/netip"

	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/fromhttp"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// keyText is a key in words.
type keyText struct {
	// parts has each with its value, as in "ip=192.0.2.1".
	parts []string
	// own says that the key is one client's, and unknown that the client's
	// description lacks some of it.
	own, unknown bool
	// personal says that no other client has this key, unlike a network's or an
	// organisation's. standIn says that the address stands in for a part that is missing.
	personal, standIn bool
}

func describeKey(c *decide.Client, b *rules.Binding) (k keyText) {
	address := c.Addr.String()
	if c.Addr.Is6() {
		address = netip.PrefixFrom(c.Addr, c.Rules.Spec.IPv6Prefix).Masked().String()
	}
	for _, part := range b.Policy.Key {
		switch part.Kind {
		case key.Global:
			k.parts = append(k.parts, "global")
		case key.Endpoint: // named below
		case key.Func:
			k.parts, k.unknown = append(k.parts, "function"), true
		case key.Network:
			k.parts, k.unknown = append(k.parts, "network="+key.NetworkOf(c.Addr, c.Rules.Spec.IPv6Prefix).String()), k.unknown || !c.Addr.IsValid()
			k.own = true
		case key.IP:
			k.parts, k.own, k.personal, k.unknown = append(k.parts, "ip="+address), true, true, k.unknown || !c.Addr.IsValid()
		default:
			text := fmt.Sprintf("%s=%s (missing, so the address)", part, address)
			value := c.Value(b, part, fromhttp.Lookup(c.HTTP))
			if k.standIn = k.standIn || value == ""; value != "" {
				text = fmt.Sprintf("%s=%.80q", part, value)
			} else if !c.Addr.IsValid() {
				k.unknown = true
			}
			k.parts, k.own = append(k.parts, text), true
			k.personal = k.personal || value == "" || part.Kind != key.Attr && part.Kind != key.Host
		}
	}
	if b.Policy.ByEndpoint() {
		k.parts = append(k.parts, "endpoint="+c.EndpointOf(b).Label)
	}
	return k
}
