// Package memo is a small cache for values that every request reads and that are
// computed once.
package memo

import (
	"maps"
	"sync"
	"sync/atomic"
)

// MaxEntries bounds a Map.
const MaxEntries = 8192

// Map is copied on each write, so that a read takes no lock and allocates
// nothing. The zero value is empty.
type Map[K comparable, V any] struct {
	mu      sync.Mutex
	entries atomic.Pointer[map[K]V]
}

// Get returns the value for a key.
func (m *Map[K, V]) Get(key K) (value V, ok bool) {
	if entries := m.entries.Load(); entries != nil {
		value, ok = (*entries)[key]
	}
	return value, ok
}

// Put stores a value unless the key has one, and returns the one to use. kept is
// false if the Map is full.
func (m *Map[K, V]) Put(key K, value V) (current V, kept bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if current, ok := m.Get(key); ok {
		return current, true
	}
	next := map[K]V{}
	if entries := m.entries.Load(); entries != nil {
		if len(*entries) >= MaxEntries {
			return value, false
		}
		next = maps.Clone(*entries)
	}
	next[key] = value
	m.entries.Store(&next)
	return value, true
}
