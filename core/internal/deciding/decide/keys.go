package decide

import (
	"log/slog"
	"net/netip"

	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/message"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// AppendKey appends the client's key under a policy, part by part.
func (t *Terms) AppendKey(k []byte, req *Request, b *rules.Binding) ([]byte, error) {
	for _, part := range b.Policy.Key {
		switch part.Kind {
		case key.IP, key.Network:
			k = req.appendAddress(k, part.Kind)
		case key.Global:
			k = key.AppendGlobal(k)
		case key.Endpoint:
			k = key.AppendEndpoint(k, req.EndpointOf(b).ID)
		case key.Func:
			text, err := callPolicy(b.Policy, "KeyFunc", b.Policy.Spec.KeyFunc, req.forApplication(b))
			if err != nil {
				return nil, err
			}
			k = req.appendText(k, text)
		default:
			text := req.Value(b.Policy, part)
			if text == "" && !req.Described {
				t.warnOfMissing(req, b.Policy, part)
			}
			k = req.appendText(k, text)
		}
	}
	return k, nil
}

func (req *Request) appendAddress(k []byte, kind key.Kind) []byte {
	addr := req.Addr
	if req.Message == nil && !addr.IsValid() {
		return req.appendText(k, req.Identity.ID) // all that tells this subject from others
	}
	if kind == key.Network {
		addr = key.NetworkOf(addr, req.Rules.IPv6Prefix).Addr()
	}
	return key.AppendAddress(k, addr, req.Rules.IPv6Prefix)
}

// AddressAsCounted returns an IPv4 address alone, or an IPv6 address's network.
func (req *Request) AddressAsCounted() netip.Prefix {
	if req.Addr.Is6() {
		return netip.PrefixFrom(req.Addr, req.Rules.IPv6Prefix).Masked()
	}
	return netip.PrefixFrom(req.Addr, req.Addr.BitLen())
}

// appendText lets the address stand in for a text that is missing, so that leaving
// it out earns no fresh quota.
func (req *Request) appendText(k []byte, text string) []byte {
	if text == "" {
		return key.AppendAddress(k, req.Addr, req.Rules.IPv6Prefix)
	}
	return key.AppendText(k, text)
}

// Value returns the text of a key's part, or "" if the request lacks it.
func (req *Request) Value(p *rules.Policy, part key.Part) string {
	switch {
	case part.Kind == key.Identity:
		return req.Identity.ID
	case part.Kind == key.Attr:
		return req.Identity.Attrs[part.Name]
	case part.Kind == key.Param:
		return req.param(p, part.Name)
	case req.Message != nil:
		return message.Value(req.Message, part)
	default:
		return ""
	}
}

func (t *Terms) warnOfMissing(req *Request, p *rules.Policy, part key.Part) {
	clientMayOmit := part.Kind.Traits().ClientChooses && part.Kind != key.Param // a missing parameter is the route's fault
	loggedByMiddleware := part.Kind == key.Identity && req.Identified
	if req.Message != nil && (clientMayOmit || loggedByMiddleware) {
		return
	}
	t.log.Once(slog.LevelWarn, p.Name,
		"a request lacks part of a policy's key and is counted by address; if that is not meant, have the identity function or the route supply it",
		slog.String("key", part.String()))
}

// Param is a path parameter in a policy's key. Two policies may mean different
// parts of the path by one name.
type Param struct {
	policy      *rules.Policy
	name, value string
}

// ReadParams fills in Params for a list. Only a router or a rule knows their values.
func (req *Request) ReadParams(bindings []rules.Binding, valueOf func(b *rules.Binding, name string) string) {
	req.Params = req.Params[:0]
	for i := range bindings {
		b := &bindings[i]
		for _, part := range b.Policy.Key {
			if part.Kind == key.Param {
				req.Params = append(req.Params, Param{b.Policy, part.Name, valueOf(b, part.Name)})
			}
		}
	}
}

func (req *Request) param(p *rules.Policy, name string) string {
	for _, param := range req.Params {
		if param.policy == p && param.name == name {
			return param.value
		}
	}
	return ""
}
