package clientip

import "net/netip"

// embeddings are the IPv6 ranges whose addresses stand for an IPv4 host.
var embeddings = [...]struct {
	prefix netip.Prefix
	// at is where the four bytes start, and flip the bits that are inverted in each.
	at   int
	flip byte
}{
	{netip.MustParsePrefix("2002::/16"), 2, 0},        // 6to4
	{netip.MustParsePrefix("2001::/32"), 12, 0xff},    // Teredo
	{netip.MustParsePrefix("64:ff9b::/96"), 12, 0},    // NAT64
	{netip.MustParsePrefix("64:ff9b:1::/48"), 12, 0},  // NAT64 for local use, with the usual /96
	{netip.MustParsePrefix("::ffff:0:0:0/96"), 12, 0}, // IPv4-translated
	{netip.MustParsePrefix("::/96"), 12, 0},           // IPv4-compatible
}

// Unembed returns the public IPv4 client that an IPv6 address stands for, or else
// the address. It is for counting: no address becomes a trusted proxy by it.
func Unembed(addr netip.Addr) netip.Addr {
	if !addr.Is6() {
		return addr
	}
	bytes := addr.As16()
	for _, e := range embeddings {
		if !e.prefix.Contains(addr) {
			continue
		}
		var four [4]byte
		for i := range four {
			four[i] = bytes[e.at+i] ^ e.flip
		}
		inner := netip.AddrFrom4(four)
		if inner.IsGlobalUnicast() && !inner.IsPrivate() && four[0] != 0 {
			return inner
		}
	}
	return addr
}
