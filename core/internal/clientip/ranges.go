package clientip

import (
	"fmt"
	"net/netip"
	"strings"
)

// Ranges is a set of addresses.
type Ranges []netip.Prefix

// Contains reports whether a folded address is in the set.
func (rs Ranges) Contains(addr netip.Addr) bool {
	for _, r := range rs {
		if r.Contains(addr) {
			return true
		}
	}
	return false
}

// ParseRange reads an address or a CIDR range.
func ParseRange(text string) (netip.Prefix, error) {
	text = strings.TrimSpace(text)
	if addr, err := netip.ParseAddr(text); err == nil {
		addr = Fold(addr)
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	r, err := netip.ParsePrefix(text)
	if err != nil {
		return r, fmt.Errorf("%.80q is not an address or a range; write it as 192.0.2.1 or 10.0.0.0/8", text)
	}
	if r.Addr().Is4In6() && r.Bits() >= 96 {
		r = netip.PrefixFrom(r.Addr().Unmap(), r.Bits()-96)
	}
	return r.Masked(), nil
}
