package overrides

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/api"
)

// index finds the overrides of a client. It has one writer at a time, and any number of readers.
type index struct {
	// filter spares nearly every request the lock and the map. It is nil while there is nothing.
	filter atomic.Pointer[filter]

	// mu guards the rest. The writer reads without it.
	mu sync.RWMutex
	// byTarget has lists that never change, so that readers can keep them.
	byTarget map[Target][]*api.Override
	count    int
}

// Find returns the overrides of a client, the most specific first. Some may have expired.
func (x *index) Find(addr netip.Addr, identity string, attrs map[string]string) (found []*api.Override) {
	f := x.filter.Load()
	if f == nil {
		return nil
	}
	if f.identity && identity != "" && f.mayHave(hashOfText(identity)) {
		found = x.appendOf(found, Target{Identity: identity})
	}
	for _, name := range f.attrs {
		if value := joinedValues(attrs, name); value != "" && f.mayHave(hashOfText(value)) {
			found = x.appendOf(found, Target{Attr: name, AttrValue: value})
		}
	}
	for _, length := range f.lengths[family(addr)] {
		if addr.IsValid() && f.mayHave(hashOfRange(addr, length)) {
			found = x.appendOf(found, Target{IP: netip.PrefixFrom(addr, length).Masked()})
		}
	}
	if f.everyone {
		found = x.appendOf(found, Target{})
	}
	return found
}

// Of returns the overrides of exactly this target. Some may have expired.
func (x *index) Of(t Target) []*api.Override { return x.appendOf(nil, t) }

func (x *index) appendOf(found []*api.Override, t Target) []*api.Override {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if found == nil {
		return slices.Clip(x.byTarget[t])
	}
	return append(found, x.byTarget[t]...)
}

// like returns the override that o would replace, or nil.
func (x *index) like(o *api.Override) *api.Override { return x.named(nameOf(o)) }

func (x *index) named(id name) *api.Override {
	for _, o := range x.Of(id.Target) {
		if nameOf(o) == id {
			return o
		}
	}
	return nil
}

// put adds or replaces an override, or removes it if it is over.
func (x *index) put(o *api.Override, now int64) {
	id := nameOf(o)
	list := slices.Clone(x.byTarget[id.Target])
	list = slices.DeleteFunc(list, func(other *api.Override) bool { return nameOf(other) == id })
	if !expired(o, now) {
		list = append(list, o)
	}
	x.setList(id.Target, list)

	f := x.filter.Load()
	if f == nil || x.count == 0 || !f.hasRoomFor(len(x.byTarget)) {
		x.rebuildFilter()
	} else if len(list) > 0 {
		x.filter.Store(f.with(id.Target))
	}
}

func (x *index) setList(t Target, list []*api.Override) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.count += len(list) - len(x.byTarget[t])
	if len(list) == 0 {
		delete(x.byTarget, t)
	} else {
		x.byTarget[t] = list
	}
}

// replace takes over all of another index.
func (x *index) replace(other *index) {
	x.mu.Lock()
	x.byTarget = other.byTarget
	x.count = other.count
	x.mu.Unlock()
	x.filter.Store(other.filter.Load())
}

func (x *index) rebuildFilter() {
	if x.count == 0 {
		x.filter.Store(nil)
		return
	}
	f := newFilter(len(x.byTarget))
	for t := range x.byTarget {
		f = f.with(t)
	}
	x.filter.Store(f)
}

// all returns every override, expired or not.
func (x *index) all() []*api.Override {
	x.mu.RLock()
	defer x.mu.RUnlock()
	all := make([]*api.Override, 0, x.count)
	for _, list := range x.byTarget {
		all = append(all, list...)
	}
	return all
}

// sweep drops what has expired.
func (x *index) sweep(now int64) {
	before := x.count
	for _, o := range x.all() {
		if expired(o, now) {
			x.put(o, now)
		}
	}
	if x.count < before {
		x.rebuildFilter()
	}
}

func expired(o *api.Override, now int64) bool { return o.Until.UnixMicro() <= now }
