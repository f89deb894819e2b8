package inspect

import (
	"fmt"
	"net/netip"
	"strings"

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

	// unknown says that what is known of the client does not settle the key.
	unknown bool
	// standIn says that the address stands in for a part that is missing.
	standIn bool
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
			k.unknown = true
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
	k.unknown = k.unknown || !addr.IsValid()
}

func (k *Key) addValue(req *decide.Request, p *rules.Policy, part key.Part) {
	value := req.Value(p, part)
	if value == "" {
		k.addAddress(fmt.Sprintf("%s=%s (missing, so the address)", part, addressOf(req)), store.OneClient, req.Addr)
		k.standIn = true
		return
	}
	k.add(fmt.Sprintf("%s=%.80q", part, value), part.Kind.Traits().Breadth)
}

func addressOf(req *decide.Request) string {
	if req.Addr.Is6() {
		return netip.PrefixFrom(req.Addr, req.Rules.IPv6Prefix).Masked().String()
	}
	return req.Addr.String()
}

// keyOf names what a policy counts by.
func keyOf(p *rules.Policy) string {
	parts := make([]string, len(p.Key))
	for i, part := range p.Key {
		parts[i] = part.String()
	}
	return strings.Join(parts, " and ")
}
