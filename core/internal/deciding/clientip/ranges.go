package clientip

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Ranges is a set of addresses. The zero value is empty.
type Ranges struct {
	// spans are in order, and do not overlap.
	spans []span
}

type span struct{ first, last netip.Addr }

// NewRanges returns the set of what is in any of the prefixes.
func NewRanges(prefixes []netip.Prefix) (rs Ranges) {
	prefixes = slices.DeleteFunc(slices.Clone(prefixes), func(p netip.Prefix) bool { return !p.IsValid() })
	slices.SortFunc(prefixes, func(a, b netip.Prefix) int { return cmp.Or(a.Addr().Compare(b.Addr()), a.Bits()-b.Bits()) })
	for _, p := range prefixes {
		// Two prefixes are either apart or one within the other, and the wider comes first.
		if n := len(rs.spans); n == 0 || rs.spans[n-1].last.Less(p.Addr()) {
			rs.spans = append(rs.spans, span{p.Addr(), lastOf(p)})
		}
	}
	return rs
}

func lastOf(p netip.Prefix) netip.Addr {
	bytes := p.Addr().AsSlice()
	for bit := p.Bits(); bit < 8*len(bytes); bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes)
	return last
}

// Empty reports whether the set has no address.
func (rs Ranges) Empty() bool { return len(rs.spans) == 0 }

// Contains reports whether a folded address is in the set.
func (rs Ranges) Contains(addr netip.Addr) bool { return !rs.Empty() && rs.overlaps(addr, addr) }

// Overlaps reports whether any address of a prefix is in the set.
func (rs Ranges) Overlaps(p netip.Prefix) bool { return rs.overlaps(p.Addr(), lastOf(p)) }

// hasAllOfFamily reports whether the set has 0.0.0.0/0 for an IPv4 address, or ::/0 for an IPv6 one.
func (rs Ranges) hasAllOfFamily(addr netip.Addr) bool {
	all := netip.PrefixFrom(addr, 0).Masked()
	return slices.Contains(rs.spans, span{all.Addr(), lastOf(all)})
}

func (rs Ranges) overlaps(first, last netip.Addr) bool {
	i, _ := slices.BinarySearchFunc(rs.spans, first, func(s span, addr netip.Addr) int { return s.last.Compare(addr) })
	return i < len(rs.spans) && rs.spans[i].first.Compare(last) <= 0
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
