package overrides

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"net/netip"
	"slices"
	"sync/atomic"
)

// bitsPerTarget makes at most one look-up in this many take the lock in vain. More would not fit the cache.
const bitsPerTarget = 16

var seed = maphash.MakeSeed()

// filter tells without a lock that a client has no overrides, as nearly all have none.
// It is a Bloom filter with one bit for each target, and it lists which sorts of target
// there are, so that a request asks only for those. Only its bits ever change.
// Without the bits, a request takes 1.7 times as long beside 100,000 overrides ("Each feature" in examples/bench).
type filter struct {
	// words has the bits. Its length is a power of two.
	words []atomic.Uint64

	// lengths has those of the IPv4 ranges and of the IPv6 ranges, the longest first.
	lengths [2][]int
	// attrs has the targets' names of attributes, the most specific first.
	attrs              []string
	identity, everyone bool
}

func newFilter(targets int) *filter {
	needed := targets * bitsPerTarget / 64
	return &filter{words: make([]atomic.Uint64, max(64, 1<<bits.Len(uint(needed))))}
}

func (f *filter) hasRoomFor(targets int) bool { return targets*bitsPerTarget <= 64*len(f.words) }

func (f *filter) bitOf(hash uint64) (word *atomic.Uint64, mask uint64) {
	return &f.words[hash/64&uint64(len(f.words)-1)], 1 << (hash % 64)
}

func (f *filter) mayHave(hash uint64) bool {
	word, mask := f.bitOf(hash)
	return word.Load()&mask != 0
}

// with returns the filter with one more target. The two share their bits.
func (f *filter) with(t Target) *filter {
	next := *f
	hash := hashOfText(t.Identity + t.AttrValue)
	switch {
	case t.IP.IsValid():
		hash = hashOfRange(t.IP.Addr(), t.IP.Bits())
		lengths := &next.lengths[family(t.IP.Addr())]
		if !slices.Contains(*lengths, t.IP.Bits()) {
			*lengths = append(slices.Clone(*lengths), t.IP.Bits())
			slices.SortFunc(*lengths, func(a, b int) int { return b - a })
		}
	case t.Identity != "":
		next.identity = true
	case t.Attr == "":
		next.everyone = true
	case !slices.Contains(f.attrs, t.Attr):
		next.attrs = append(slices.Clone(f.attrs), t.Attr)
		slices.SortFunc(next.attrs, moreSpecificFirst)
	}
	word, mask := f.bitOf(hash)
	word.Or(mask)
	return &next
}

// family returns 0 for IPv4, and 1 for IPv6.
func family(addr netip.Addr) int { return addr.BitLen() / 128 }

func hashOfText(text string) uint64 { return maphash.String(seed, text) }

// hashOfRange hashes an address's first bits. A request does so for each length in use,
// and so this is one multiplication. A collision costs only a look-up.
func hashOfRange(addr netip.Addr, length int) uint64 {
	raw := addr.As16()
	hostBits := addr.BitLen() - length
	high := clearLowBits(binary.BigEndian.Uint64(raw[:8]), max(hostBits-64, 0))
	low := clearLowBits(binary.BigEndian.Uint64(raw[8:]), hostBits)

	const a, b, c = 0x9e3779b97f4a7c15, 0xbf58476d1ce4e5b9, 0x94d049bb133111eb // those of SplitMix64
	upper, lower := bits.Mul64(high^a, (low+uint64(length))*b^c)
	return upper ^ lower
}

func clearLowBits(word uint64, n int) uint64 { return word >> n << n }
