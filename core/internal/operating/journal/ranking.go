package journal

import (
	"cmp"
	"maps"
	"slices"
)

const (
	// Of twice maxRanked, the half with the lowest counts is forgotten.
	maxRanked = 1000
	// A count is kept in slices of the hour.
	slicesPerHour, slice = 6, Minutes / 6 * minute
)

// ranking counts for the keys that come most, and keeps a value for each. The zero value is empty.
type ranking[K comparable, V any] struct{ tallies map[K]*tally[V] }

type tally[V any] struct {
	value  V
	counts [slicesPerHour]count
}

func (t *tally[V]) total(now int64) (n int64) {
	for _, c := range t.counts {
		if c.period > now/slice-slicesPerHour {
			n += c.n
		}
	}
	return n
}

// add counts for a key, and returns its value.
func (r *ranking[K, V]) add(key K, n, now int64) *V {
	t := r.tallies[key]
	if t == nil {
		r.makeRoom(now)
		t = new(tally[V])
		r.tallies[key] = t
	}
	t.counts[now/slice%slicesPerHour].add(now/slice, n)
	return &t.value
}

func (r *ranking[K, V]) makeRoom(now int64) {
	if r.tallies == nil {
		r.tallies = map[K]*tally[V]{}
	}
	if len(r.tallies) < 2*maxRanked {
		return
	}
	totals := make([]int64, 0, len(r.tallies))
	for _, t := range r.tallies {
		totals = append(totals, t.total(now))
	}
	slices.Sort(totals)
	maps.DeleteFunc(r.tallies, func(_ K, t *tally[V]) bool {
		return len(r.tallies) > maxRanked && t.total(now) <= totals[maxRanked]
	})
}

// ranked is a key with its count of the last hour.
type ranked[K comparable, V any] struct {
	key   K
	value V
	total int64
}

// all returns those with a count, the highest first.
func (r *ranking[K, V]) all(now int64) (all []ranked[K, V]) {
	for key, t := range r.tallies {
		if total := t.total(now); total > 0 {
			all = append(all, ranked[K, V]{key, t.value, total})
		}
	}
	slices.SortFunc(all, func(a, b ranked[K, V]) int { return cmp.Compare(b.total, a.total) })
	return all
}
