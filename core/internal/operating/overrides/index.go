package overrides

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
)

// bitsPerTarget makes at most one look-up in this many take the lock in vain. More would not fit the cache.
const bitsPerTarget = 16

var seed = maphash.MakeSeed()

// index finds the overrides of a client. It has one writer at a time, and any number of readers.
type index struct {
	// filter spares nearly every request the lock and the map. It is nil while there is nothing.
	filter atomic.Pointer[filter]

	mu       sync.RWMutex
	byTarget map[Target][]*Override
	count    int
}

// filter says what to look up, and has a bit for each target. Only its bits change.
type filter struct {
	bits []atomic.Uint64
	// lengths has those of the IPv4 ranges and of the IPv6 ranges, the longest first.
	lengths            [2][]int
	attrs              []string
	identity, everyone bool
}

func family(addr netip.Addr) int { return addr.BitLen() / 128 }

// hashOfRange goes by an address's first bits.
func hashOfRange(addr netip.Addr, length int) uint64 {
	raw := addr.As16()
	length += 128 - addr.BitLen()
	high := binary.BigEndian.Uint64(raw[:]) &^ (1<<max(64-length, 0) - 1)
	low := binary.BigEndian.Uint64(raw[8:]) &^ (1<<min(128-length, 64) - 1)
	hi, lo := bits.Mul64(high^0x9e3779b97f4a7c15, (low+uint64(length))*0xbf58476d1ce4e5b9^0x94d049bb133111eb)
	return hi ^ lo
}

func (f *filter) has(hash uint64) bool {
	return f.bits[hash/64&uint64(len(f.bits)-1)].Load()&(1<<(hash%64)) != 0
}

// with returns the filter with a target, which is a new one if it has to look up more.
func (f *filter) with(t Target) *filter {
	next, hash := *f, maphash.String(seed, t.Identity+t.AttrValue)
	switch {
	case t.IP.IsValid():
		hash = hashOfRange(t.IP.Addr(), t.IP.Bits())
		if lengths := &next.lengths[family(t.IP.Addr())]; !slices.Contains(*lengths, t.IP.Bits()) {
			*lengths = append(slices.Clone(*lengths), t.IP.Bits())
			slices.SortFunc(*lengths, func(a, b int) int { return b - a })
		}
	case t.Identity != "":
		next.identity = true
	case t.Attr == "":
		next.everyone = true
	case !slices.Contains(f.attrs, t.Attr):
		next.attrs = slices.Sorted(slices.Values(append(slices.Clip(f.attrs), t.Attr)))
	}
	f.bits[hash/64&uint64(len(f.bits)-1)].Or(1 << (hash % 64))
	return &next
}

// Find returns the overrides of a client, the most specific first. Some may have expired.
func (x *index) Find(addr netip.Addr, identity string, attrs map[string]string) (found []*Override) {
	f := x.filter.Load()
	if f == nil {
		return nil
	}
	if f.identity && identity != "" && f.has(maphash.String(seed, identity)) {
		found = x.appendOf(found, Target{Identity: identity})
	}
	for i := 0; len(attrs) > 0 && i < len(f.attrs); i++ {
		if value := attrs[f.attrs[i]]; value != "" && f.has(maphash.String(seed, value)) {
			found = x.appendOf(found, Target{Attr: f.attrs[i], AttrValue: value})
		}
	}
	for _, length := range f.lengths[family(addr)] {
		if addr.IsValid() && f.has(hashOfRange(addr, length)) {
			found = x.appendOf(found, Target{IP: netip.PrefixFrom(addr, length).Masked()})
		}
	}
	if f.everyone {
		found = x.appendOf(found, Target{})
	}
	return found
}

// Of returns the overrides of exactly this target. Some may have expired.
func (x *index) Of(t Target) []*Override { return x.appendOf(nil, t) }

func (x *index) appendOf(found []*Override, t Target) []*Override {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if found == nil {
		return slices.Clip(x.byTarget[t])
	}
	return append(found, x.byTarget[t]...)
}

// put adds or replaces an override, or removes it if it is over. Readers keep the old list.
func (x *index) put(o *Override, now int64) {
	id := o.name()
	old := x.byTarget[id.Target]
	list := slices.DeleteFunc(slices.Clone(old), func(other *Override) bool { return other.name() == id })
	if o.Until.UnixMicro() > now {
		list = append(list, o)
	}
	x.mu.Lock()
	if x.count += len(list) - len(old); len(list) == 0 {
		delete(x.byTarget, id.Target)
	} else {
		x.byTarget[id.Target] = list
	}
	x.mu.Unlock()
	if f := x.filter.Load(); f == nil || x.count == 0 || len(x.byTarget)*bitsPerTarget > 64*len(f.bits) {
		x.refilter()
	} else if len(list) > 0 {
		x.filter.Store(f.with(id.Target))
	}
}

// replace takes over all of another index.
func (x *index) replace(other *index) {
	x.mu.Lock()
	x.byTarget, x.count = other.byTarget, other.count
	x.mu.Unlock()
	x.filter.Store(other.filter.Load())
}

func (x *index) refilter() {
	if x.count == 0 {
		x.filter.Store(nil)
		return
	}
	f := &filter{bits: make([]atomic.Uint64, max(64, 1<<bits.Len(uint(len(x.byTarget)*bitsPerTarget/64))))}
	for t := range x.byTarget {
		f = f.with(t)
	}
	x.filter.Store(f)
}

// all returns every override, expired or not.
func (x *index) all() []*Override {
	all := make([]*Override, 0, x.count)
	for _, list := range x.byTarget {
		all = append(all, list...)
	}
	return all
}

// sweep drops what has expired.
func (x *index) sweep(now int64) {
	before := x.count
	for _, o := range x.all() {
		if o.Until.UnixMicro() <= now {
			x.put(o, now)
		}
	}
	if x.count < before {
		x.refilter()
	}
}
