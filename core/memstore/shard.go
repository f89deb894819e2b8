package memstore

import (
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

// sweepEvery is how often, in microseconds, a shard that gains counters looks
// for expired ones.
const sweepEvery = 10_000_000

// shard is the counters behind one lock.
type shard struct {
	sync.Mutex
	table
	logs      map[uint64][]algorithm.Record
	nextSweep int64

	// Lower bounds of the expiries and shares in the table, stored inverted so
	// that zero means an empty shard. makeRoom reads them without the lock.
	soonest, lightest atomic.Uint64

	_ [56]byte // keeps neighbouring locks off one cache line
}

func (s *shard) load(hash uint64, op *store.Op) (found bool) {
	op.Loaded = algorithm.State{}
	slot := s.find(hash)
	if slot == nil {
		return false
	}
	op.Loaded.Record = slot.record
	if op.Rule.Algorithm.KeepsLog {
		op.Loaded.Log = s.logs[hash]
	}
	return true
}

// save commits an op's outcome and returns the change in the number of counters.
func (s *shard) save(hash uint64, op *store.Op, verb store.Verb, now int64) int64 {
	out, before, slot := &op.Outcome, s.used, s.find(hash)
	switch {
	case !out.Write:
		if slot != nil && verb == store.Take {
			s.update(slot, op.Rule, out)
		}
	case out.Expires <= now:
		if slot != nil {
			s.remove(hash)
			delete(s.logs, hash)
		}
	default:
		if slot == nil {
			if now >= s.nextSweep {
				s.sweep(now)
			}
			slot = s.insert(hash)
		}
		s.update(slot, op.Rule, out)
		if op.Rule.Algorithm.KeepsLog {
			if s.logs == nil {
				s.logs = map[uint64][]algorithm.Record{}
			}
			s.logs[hash] = out.State.Log
		}
	}
	return int64(s.used - before)
}

// update writes an outcome into its slot. A rejection only raises the rank.
func (s *shard) update(slot *slot, rule *algorithm.Rule, out *algorithm.Outcome) {
	if out.Write {
		slot.record, slot.rank = out.State.Record, rankOf(rule, out)
		s.note(slot.rank)
	} else if !out.Allowed {
		slot.rank = slot.rank.withShare(shareRejected)
	}
}

// note lowers the shard's bounds to cover r.
func (s *shard) note(r rank) {
	if inverted := ^r.expiry(); inverted > s.soonest.Load() {
		s.soonest.Store(inverted)
	}
	if inverted := ^r.share(); inverted > s.lightest.Load() {
		s.lightest.Store(inverted)
	}
}

// sweep drops the expired counters.
func (s *shard) sweep(now int64) {
	s.nextSweep = now + sweepEvery
	s.drop(func(r rank) bool { return r.expired(now) })
	s.shrink()
}

// drop removes the counters that match, and makes the bounds exact again.
func (s *shard) drop(match func(rank) bool) {
	soonest, lightest := ^uint64(0), ^uint64(0)
	s.removeFunc(func(sl *slot) bool {
		if match(sl.rank) {
			delete(s.logs, sl.hash)
			return true
		}
		soonest, lightest = min(soonest, sl.rank.expiry()), min(lightest, sl.rank.share())
		return false
	})
	s.soonest.Store(^soonest)
	s.lightest.Store(^lightest)
}
