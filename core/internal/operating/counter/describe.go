package counter

import (
	"fmt"
	"net/netip"

	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/store"
)

// Key is a client's key under a policy, for a person to read.
type Key struct {
	// Parts has each with its value, as in "ip=192.0.2.1".
	Parts []string
	// Breadth is how many clients have this key.
	Breadth store.Breadth

	// Unknown says that what is known of the client does not settle the key.
	Unknown bool
	// StandIn says that the address stands in for a part that is missing.
	StandIn bool
}

// DescribeKey returns a client's key under a policy.
func DescribeKey(req *decide.Request, b *rules.Binding) Key {
	k := Key{Breadth: store.Everyone}
	for _, part := range b.Policy.Key {
		breadth := part.Kind.Traits().Breadth
		switch part.Kind {
		case key.Global:
			k.add("global", breadth)
		case key.Endpoint: // it comes last, below
		case key.Func: // its value is not known here, so it may be anybody's
			k.add("function", store.Everyone)
			k.Unknown = true
		case key.Network:
			k.addAddress("network="+key.NetworkOf(req.Addr, req.Rules.IPv6Prefix).String(), breadth, req.Addr)
		case key.IP:
			k.addAddress("ip="+addressOf(req), breadth, req.Addr)
		default:
			k.addValue(req, b.Policy, part)
		}
	}
	if b.Policy.ByEndpoint() {
		k.add("endpoint="+req.EndpointOf(b).Label, store.Everyone)
	}
	return k
}

// add appends a part. A key is as narrow as its narrowest part.
func (k *Key) add(text string, breadth store.Breadth) {
	k.Parts = append(k.Parts, text)
	k.Breadth = min(k.Breadth, breadth)
}

func (k *Key) addAddress(text string, breadth store.Breadth, addr netip.Addr) {
	k.add(text, breadth)
	k.Unknown = k.Unknown || !addr.IsValid()
}

func (k *Key) addValue(req *decide.Request, p *rules.Policy, part key.Part) {
	value := req.Value(p, part)
	if value == "" {
		k.addAddress(fmt.Sprintf("%s=%s (missing, so the address)", part, addressOf(req)), store.OneClient, req.Addr)
		k.StandIn = true
		return
	}
	if part.Kind == key.Header || part.Kind == key.Query {
		value = endOf(value)
	}
	k.add(fmt.Sprintf("%s=%.80q", part, value), part.Kind.Traits().Breadth)
}

// endOf returns enough of what may be a secret to tell it from others, and never most of it.
func endOf(secret string) string {
	const most = 4
	return "…" + secret[len(secret)-min(most, len(secret)/3):]
}

func addressOf(req *decide.Request) string {
	if req.Addr.Is6() {
		return req.AddressAsCounted().String()
	}
	return req.Addr.String()
}
