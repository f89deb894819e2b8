// Package key spells out whose counter a request uses. Its bytes and its
// fingerprints are part of the stored format.
//
// A key is its parts in order, each a tag and a value of known length, so parts
// cannot run together or pass for another kind.
package key

import (
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
)

const (
	tagNoAddress = '-'
	tagIPv4      = '4' // 4 bytes
	tagIPv6      = '6' // 16 bytes, masked
	tagEndpoint  = 'e' // 8 bytes
	tagGlobal    = 'g'
	tagText      = 't' // a length byte, then the text
	tagDigest    = 'h' // the SHA-256 of a text above maxText

	maxText = 64

	// MaxPartSize is the most bytes that one part takes.
	MaxPartSize = 2 + maxText
)

// AppendText appends a name, or the digest of a long one.
func AppendText(key []byte, text string) []byte {
	if len(text) > maxText {
		digest := sha256.Sum256([]byte(text))
		key = append(key, tagDigest)
		return append(key, digest[:]...)
	}
	key = append(key, tagText, byte(len(text)))
	return append(key, text...)
}

// AppendAddress appends an IPv4 address, or the first bits of an IPv6 one.
func AppendAddress(key []byte, addr netip.Addr, ipv6Prefix int) []byte {
	switch {
	case addr.Is4():
		bytes := addr.As4()
		return append(key, tagIPv4, bytes[0], bytes[1], bytes[2], bytes[3])
	case addr.Is6():
		bytes := netip.PrefixFrom(addr, ipv6Prefix).Masked().Addr().As16()
		key = append(key, tagIPv6)
		return append(key, bytes[:]...)
	default:
		return append(key, tagNoAddress)
	}
}

// NetworkOf returns the /24 or /48 that one holder of addresses usually has.
func NetworkOf(addr netip.Addr, ipv6Prefix int) netip.Prefix {
	if addr.Is4() {
		return netip.PrefixFrom(addr, 24).Masked()
	}
	return netip.PrefixFrom(addr, min(ipv6Prefix, 48)).Masked()
}

// AppendEndpoint appends an endpoint's fingerprint.
func AppendEndpoint(key []byte, id uint64) []byte {
	return binary.BigEndian.AppendUint64(append(key, tagEndpoint), id)
}

// AppendGlobal appends the part that all clients share.
func AppendGlobal(key []byte) []byte { return append(key, tagGlobal) }

// Fingerprint names a counter or an endpoint by its description.
func Fingerprint(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}
