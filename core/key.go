package core

import (
	"crypto/sha256"
	"encoding/binary"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/spell"
)

type keyKind uint8

const (
	keyIP keyKind = iota
	keyIdentity
	keyEndpoint
	keyGlobal
	keyAttr // this kind and the next three have a name
	keyHeader
	keyQuery
	keyParam
	keyFunc
)

var keyKinds = []string{"ip", "identity", "endpoint", "global", "attr", "header", "query", "param"}

const maxKeyParts = 8

type keyPart struct {
	kind keyKind
	name string
}

func (k keyPart) String() string {
	switch {
	case k.kind == keyFunc:
		return "function"
	case k.name != "":
		return keyKinds[k.kind] + ":" + k.name
	default:
		return keyKinds[k.kind]
	}
}

func (c *compiler) keyParts(p *policy) {
	at, texts := p.at.field("key"), p.spec.Key
	switch {
	case p.spec.KeyFunc != nil:
		p.key = []keyPart{{kind: keyFunc}}
		return
	case texts == nil:
		texts = []string{"ip"}
	case len(texts) == 0 || len(texts) > maxKeyParts:
		c.add(at, "a key has 1 to %d parts; write ip for each address, or global for one counter for everyone", maxKeyParts)
		return
	}
	for i, text := range texts {
		kind, name, _ := strings.Cut(text, ":")
		index := slices.IndexFunc(keyKinds, func(k string) bool { return isWord(kind, k) })
		part := keyPart{kind: keyKind(index), name: strings.TrimSpace(name)}
		switch {
		case index < 0:
			c.add(at.index(i), "unknown key %.80q; %s", text, spell.Fix(kind, keyKinds))
			continue
		case part.kind >= keyAttr && part.name == "":
			c.add(at.index(i), "%s needs a name; write it as %[1]s:name", keyKinds[index])
		case part.kind < keyAttr && part.name != "":
			c.add(at.index(i), "%s takes no name; write just %[1]s", keyKinds[index])
		case part.kind == keyHeader:
			part.name = c.headerName(at.index(i), part.name)
		}
		p.key = append(p.key, part)
	}
}

func (p *policy) keyedBy(kinds ...keyKind) bool {
	return slices.ContainsFunc(p.key, func(k keyPart) bool { return slices.Contains(kinds, k.kind) })
}

func (p *policy) keyText() []string {
	texts := make([]string, len(p.key))
	for i, part := range p.key {
		texts[i] = part.String()
	}
	return texts
}

// A key is its parts in order, each a tag and a value of known length, so parts
// cannot run together or pass for another kind. This is part of the stored format.
const (
	tagNoAddress = '-'
	tagIPv4      = '4' // 4 bytes
	tagIPv6      = '6' // 16 bytes, masked
	tagEndpoint  = 'e' // 8 bytes
	tagGlobal    = 'g'
	tagText      = 't' // a length byte, then the text
	tagDigest    = 'h' // the SHA-256 of a text above maxKeyText

	maxKeyText = 64
)

// appendKey appends the request's key under a policy.
func (f *flow) appendKey(key []byte, b *binding, route *Route) ([]byte, error) {
	for _, part := range b.policy.key {
		var text string
		switch part.kind {
		case keyIP:
			if f.lacksAddress() {
				text = f.identity.ID // all that tells this subject from others
			}
		case keyGlobal:
			key = append(key, tagGlobal)
			continue
		case keyEndpoint:
			key = binary.BigEndian.AppendUint64(append(key, tagEndpoint), f.endpointOf(b).id)
			continue
		default:
			var err error
			if text, err = f.keyValue(part, b, route); err != nil {
				return key, err
			}
		}
		if text == "" {
			key = appendAddress(key, f.client().Addr, f.rules.config.IPv6Prefix)
		} else {
			key = appendText(key, text)
		}
	}
	return key, nil
}

func appendText(key []byte, text string) []byte {
	if len(text) > maxKeyText {
		digest := sha256.Sum256([]byte(text))
		return append(append(key, tagDigest), digest[:]...)
	}
	return append(append(key, tagText, byte(len(text))), text...)
}

func appendAddress(key []byte, addr netip.Addr, ipv6Prefix int) []byte {
	switch {
	case addr.Is4():
		bytes := addr.As4()
		return append(key, tagIPv4, bytes[0], bytes[1], bytes[2], bytes[3])
	case addr.Is6():
		bytes := netip.PrefixFrom(addr, ipv6Prefix).Masked().Addr().As16()
		return append(append(key, tagIPv6), bytes[:]...)
	default:
		return append(key, tagNoAddress)
	}
}

// keyValue returns the text of one part, or "" if the request lacks it.
func (f *flow) keyValue(part keyPart, b *binding, route *Route) (string, error) {
	if part.kind == keyFunc {
		return callFunc(b.policy, "KeyFunc", b.policy.spec.KeyFunc, f.request(b))
	}
	text := f.partValue(part, b, route)
	if text == "" && (f.http == nil || part.kind != keyHeader && part.kind != keyQuery) { // those two are the client's to leave out
		f.engine.log.once("missing", b.policy.name,
			"ratelimit: a request lacks part of a policy's key and is counted by address; if that is not meant, have the identity function or the route supply it",
			slog.Any("key", part))
	}
	return text, nil
}

func (f *flow) partValue(part keyPart, b *binding, route *Route) string {
	switch {
	case part.kind == keyIdentity:
		return f.identity.ID
	case part.kind == keyAttr:
		return f.identity.Attrs[part.name]
	case f.http == nil:
		return ""
	case part.kind == keyHeader:
		return headerValue(f.http, part.name)
	case part.kind == keyQuery:
		return f.http.URL.Query().Get(part.name)
	default:
		return f.param(part.name, b, route)
	}
}

func headerValue(r *http.Request, name string) string {
	if name == "Host" { // the server moves it out of the header map
		return strings.ToLower(r.Host)
	}
	return r.Header.Get(name)
}
