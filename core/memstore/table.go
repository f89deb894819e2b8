package memstore

import (
	"math/bits"
	"slices"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

// entry is one counter: 40 bytes and no pointer, so the garbage collector never
// reads the table. A hash of zero marks a free entry.
type entry struct {
	hash   uint64
	rank   rank
	record algorithm.Record
}

// table is a hash table with linear probing. Unlike a Go map it grows by any
// factor, which keeps a large one 2/3 to 4/5 full ("Memory per client" in
// examples/bench).
type table struct {
	entries []entry
	used    int
}

// minEntries is the size at which a table starts.
const minEntries = 16

// home uses the hash's high bits; the low ones chose the shard.
func (t *table) home(hash uint64) int {
	i, _ := bits.Mul64(hash, uint64(len(t.entries)))
	return int(i)
}

func (t *table) next(i int) int {
	if i+1 == len(t.entries) {
		return 0
	}
	return i + 1
}

// probe returns the index of the hash's entry, or of the free one where it belongs.
func (t *table) probe(hash uint64) int {
	i := t.home(hash)
	for t.entries[i].hash != hash && t.entries[i].hash != 0 {
		i = t.next(i)
	}
	return i
}

func (t *table) find(hash uint64) *entry {
	if t.used == 0 {
		return nil
	}
	if s := &t.entries[t.probe(hash)]; s.hash != 0 {
		return s
	}
	return nil
}

// insert adds a hash that is not in the table.
func (t *table) insert(hash uint64) *entry {
	if t.used >= len(t.entries)*4/5 {
		t.resize()
	}
	s := &t.entries[t.probe(hash)]
	s.hash = hash
	t.used++
	return s
}

// shrink gives memory back once most of the table is free.
func (t *table) shrink() {
	if len(t.entries) > 4*minEntries && t.used < len(t.entries)/4 {
		t.resize()
	}
}

func (t *table) resize() {
	old := t.entries
	t.entries = slices.Grow([]entry(nil), minEntries+t.used*3/2)
	t.entries = t.entries[:cap(t.entries)] // the allocator rounds up; use all of it
	for i := range old {
		if old[i].hash != 0 {
			t.entries[t.probe(old[i].hash)] = old[i]
		}
	}
}

// remove deletes a hash that is in the table, and closes the gap in its run.
func (t *table) remove(hash uint64) {
	i := t.probe(hash)
	t.entries[i] = entry{}
	t.used--
	for i = t.next(i); t.entries[i].hash != 0; i = t.next(i) {
		t.reseat(i)
	}
}

// removeFunc calls match once for each counter and deletes those that match.
// Starting at a free entry, it meets every run from its beginning, so one pass
// closes all gaps.
func (t *table) removeFunc(match func(*entry) bool) {
	if t.used == 0 {
		return
	}
	i := slices.IndexFunc(t.entries, func(s entry) bool { return s.hash == 0 })
	gap := false
	for range len(t.entries) {
		i = t.next(i)
		switch s := &t.entries[i]; {
		case s.hash == 0:
			gap = false
		case match(s):
			*s = entry{}
			gap = true
			t.used--
		case gap:
			t.reseat(i)
		}
	}
}

// reseat moves a counter to the first free entry from its home.
func (t *table) reseat(i int) {
	s := t.entries[i]
	t.entries[i] = entry{}
	t.entries[t.probe(s.hash)] = s
}
