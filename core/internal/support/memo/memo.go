// Package memo is a cache for values that every request reads and that are
// computed once.
package memo

import (
	"maps"
	"sync"
	"sync/atomic"
)

// MaxEntries bounds a Map. Further values are computed each time.
const MaxEntries = 1 << 16

// Map serves reads from a snapshot, without a lock or an allocation. It takes a
// new one only when the reads that missed have paid for the copy, so filling it
// is linear. The zero value is empty.
type Map[K comparable, V any] struct {
	snapshot atomic.Pointer[map[K]V]

	mu      sync.Mutex
	entries map[K]V
	misses  int
}

// Get returns the value for a key.
func (m *Map[K, V]) Get(key K) (value V, ok bool) {
	if snapshot := m.snapshot.Load(); snapshot != nil {
		if value, ok := (*snapshot)[key]; ok {
			return value, true
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	value, ok = m.entries[key]
	if !ok {
		return value, false
	}
	m.misses++
	if m.misses >= len(m.entries) {
		snapshot := maps.Clone(m.entries)
		m.snapshot.Store(&snapshot)
		m.misses = 0
	}
	return value, true
}

// Put stores a value unless the key has one, and returns the one to use.
func (m *Map[K, V]) Put(key K, value V) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	if current, ok := m.entries[key]; ok {
		return current
	}
	if m.entries == nil {
		m.entries = map[K]V{}
	}
	if len(m.entries) < MaxEntries {
		m.entries[key] = value
	}
	return value
}

// All returns a copy of the entries.
func (m *Map[K, V]) All() map[K]V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.entries)
}
