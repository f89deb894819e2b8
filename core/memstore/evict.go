package memstore

import (
	"slices"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

// rank orders counters for eviction, lowest first: 16 bits for the share of the
// limit used at the last write, then 48 for the expiry in milliseconds.
type rank uint64

const (
	expiryBits = 48

	shareExhausted = 1<<16 - 2
	shareRejected  = 1<<16 - 1 // a client that is being turned away goes last

	// One eviction frees this fraction of a shard, which spreads the cost of
	// the scan and gives new clients time to earn their place.
	evictOneIn = 16
)

func rankOf(rule *algorithm.Rule, out *algorithm.Outcome) rank {
	share := uint64(shareRejected)
	if out.Allowed {
		share = shareUsed(rule, out.Remaining)
	}
	return rank(uint64(out.Expires+999) / 1000).withShare(share)
}

func shareUsed(rule *algorithm.Rule, remaining int64) uint64 {
	return uint64(max(rule.Capacity-remaining, 0)) * shareExhausted / uint64(rule.Capacity)
}

func (r rank) share() uint64               { return uint64(r) >> expiryBits }
func (r rank) expiry() uint64              { return uint64(r) & (1<<expiryBits - 1) }
func (r rank) withShare(share uint64) rank { return rank(share<<expiryBits | r.expiry()) }
func (r rank) expired(now int64) bool      { return r.expiry() <= uint64(now)/1000 }

// makeRoom drops counters until n more fit.
func (c *counters) makeRoom(n int64) {
	c.evicting.Lock()
	defer c.evicting.Unlock()
	now := c.now()
	for c.keys.Load()+n > c.maxKeys {
		s, bound := c.victim(now)
		if s == nil {
			return
		}
		s.Lock()
		before := s.used
		s.sweep(now)
		// A stale bound chose this shard: now that it is exact, choose again.
		if s.used == before && s.used > 0 && ^s.lightest.Load() <= bound {
			c.evict(s)
			c.evictions.Add(int64(before - s.used))
		}
		c.keys.Add(int64(s.used - before))
		s.Unlock()
	}
}

// victim returns a shard that may hold expired counters, or else the one that
// may hold the smallest share, with that share. It returns nil if all are empty.
func (c *counters) victim(now int64) (victim *shard, share uint64) {
	share = ^uint64(0)
	start := c.cursor
	for i := range c.shards {
		at := (start + i) % len(c.shards)
		s := &c.shards[at]
		if ^s.soonest.Load() <= uint64(now)/1000 {
			c.cursor = at + 1
			return s, 0
		}
		if lightest := ^s.lightest.Load(); lightest < share {
			victim, share, c.cursor = s, lightest, at+1
		}
	}
	return victim, share
}

// evict drops a shard's lowest counters. Exhausted ones go only when it holds
// no others, and rejected ones after those.
func (c *counters) evict(s *shard) {
	ceiling := max(^s.lightest.Load(), shareExhausted-1)
	c.ranks = c.ranks[:0]
	for i := range s.slots {
		if sl := &s.slots[i]; sl.hash != 0 && sl.rank.share() <= ceiling {
			c.ranks = append(c.ranks, uint64(sl.rank))
		}
	}
	slices.Sort(c.ranks)
	count := min(max(s.used/evictOneIn, 1), len(c.ranks))
	last := rank(c.ranks[count-1])
	below, _ := slices.BinarySearch(c.ranks, uint64(last))
	ties := count - below
	s.drop(func(r rank) bool {
		if r == last && ties > 0 {
			ties--
			return true
		}
		return r < last
	})
}
