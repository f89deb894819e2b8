package memstore

import (
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

// sweepEvery is how often, in microseconds, a shard that gains counters looks
// for expired ones.
const sweepEvery = 10_000_000

// One eviction frees this fraction of a shard, which spreads the cost of the scan
// and gives new clients time to earn their place.
const evictOneIn = 16

// shard is the counters behind one lock.
type shard struct {
	sync.Mutex
	table
	logs      map[uint64]log
	logBytes  int64
	nextSweep int64
	group     *group
	// order is the shard's place in the order of locking.
	order int

	// The bounds of the table's expiries and shares let the search for room skip the shard.
	soonest, lightest bound
}

// log is a counter's records, and the size of the array that they are part of.
type log struct {
	records []algorithm.Record
	bytes   int64
}

func (s *shard) amounts() amounts { return amounts{int64(s.used), s.logBytes} }

func (s *shard) setLog(hash uint64, records []algorithm.Record) {
	const recordSize, entrySize = 24, 64
	old := s.logs[hash]
	bytes := entrySize + recordSize*int64(cap(records))
	if sameArray(old.records, records) {
		bytes = old.bytes // the records that were cut off still take their room
	}
	if s.logs == nil {
		s.logs = map[uint64]log{}
	}
	s.logs[hash] = log{records, bytes}
	s.logBytes += bytes - old.bytes
}

// sameArray reports whether two slices end in the same element.
func sameArray(a, b []algorithm.Record) bool {
	end := func(r []algorithm.Record) *algorithm.Record { return &r[:cap(r)][cap(r)-1] }
	return cap(a) > 0 && cap(b) > 0 && end(a) == end(b)
}

func (s *shard) deleteLog(hash uint64) {
	if len(s.logs) > 0 {
		s.logBytes -= s.logs[hash].bytes
		delete(s.logs, hash)
	}
}

// load leaves an expired counter unread. Another plan's rule could still find use in it, and
// the answer would then hang on whether a sweep had come by.
func (s *shard) load(hash uint64, op *store.Op, now int64) (found bool) {
	op.Loaded = algorithm.State{}
	entry := s.find(hash)
	if entry == nil || entry.rank.expired(now) {
		return entry != nil
	}
	op.Loaded.Record = entry.record
	if op.Rule.Algorithm.KeepsLog {
		op.Loaded.Log = s.logs[hash].records
	}
	return true
}

// save commits an op's outcome.
func (s *shard) save(hash uint64, op *store.Op, verb store.Verb, now int64) {
	out := &op.Outcome
	entry := s.find(hash)
	switch {
	case !out.Write:
		if entry != nil && verb == store.Take {
			s.update(entry, op.Rule, out)
		}
	case out.Expires <= now:
		if entry != nil {
			s.remove(hash)
			s.deleteLog(hash)
		}
	default:
		if entry == nil {
			if now >= s.nextSweep {
				s.sweep(now)
			}
			entry = s.insert(hash)
		}
		s.update(entry, op.Rule, out)
		if op.Rule.Algorithm.KeepsLog {
			s.setLog(hash, out.State.Log)
		}
	}
}

// update writes an outcome into its entry. A rejection only raises the rank.
func (s *shard) update(entry *entry, rule *algorithm.Rule, out *algorithm.Outcome) {
	if out.Write {
		entry.record = out.State.Record
		entry.rank = rankOf(rule, out)
		s.note(entry.rank)
	} else if !out.Allowed {
		entry.rank = entry.rank.withShare(shareRejected)
	}
}

// note lowers the shard's bounds to cover r.
func (s *shard) note(r rank) {
	s.soonest.lowerTo(r.expiry())
	s.lightest.lowerTo(r.share())
}

// sweep drops the expired counters.
func (s *shard) sweep(now int64) {
	s.nextSweep = now + sweepEvery
	s.drop(func(r rank) bool { return r.expired(now) })
	s.shrink()
}

// drop removes the counters that match, and makes the bounds exact again.
func (s *shard) drop(match func(rank) bool) {
	var soonest, lightest uint64 = unbounded, unbounded
	s.removeFunc(func(e *entry) bool {
		if match(e.rank) {
			s.deleteLog(e.hash)
			return true
		}
		soonest = min(soonest, e.rank.expiry())
		lightest = min(lightest, e.rank.share())
		return false
	})
	s.soonest.set(soonest)
	s.lightest.set(lightest)
}

// evict drops a shard's lowest counters. Exhausted ones go only when it holds
// no others, and rejected ones after those. ranks is scratch space.
func (s *shard) evict(ranks []uint64) []uint64 {
	ceiling := max(s.lightest.get(), shareExhausted-1)
	for i := range s.entries {
		if e := &s.entries[i]; e.hash != 0 && e.rank.share() <= ceiling {
			ranks = append(ranks, uint64(e.rank))
		}
	}
	slices.Sort(ranks)
	count := min(max(s.used/evictOneIn, 1), len(ranks))
	// All below the last rank go, and as many of that rank as make up the count.
	last := rank(ranks[count-1])
	below, _ := slices.BinarySearch(ranks, uint64(last))
	ties := count - below
	s.drop(func(r rank) bool {
		if r == last && ties > 0 {
			ties--
			return true
		}
		return r < last
	})
	return ranks
}
