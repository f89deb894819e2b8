package memstore

import (
	"cmp"
	"context"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
	"github.com/ratelimit/ratelimit/core/store"
)

// place is where a counter is.
type place struct {
	shard *shard
	hash  uint64
}

// growth is a log that has got more memory.
type growth struct {
	group *group
	bytes int64
}

func (c *counters) Apply(_ context.Context, verb store.Verb, ops []store.Op) error {
	c.change(ops, verb, func(now int64) { store.Compute(verb, ops, now) })
	return nil
}

// Change is Apply with another computation than store.Compute. It is how the
// engine's fallback takes over a store's answer.
func (c *counters) Change(ops []store.Op, compute func(now int64)) {
	c.change(ops, store.Adjust, compute)
}

// change loads the ops under their locks, has them computed, and saves them.
//
// Making room locks other shards, so it cannot be done under these. If new counters
// do not fit, the first try changes nothing, and a second follows once there is room.
func (c *counters) change(ops []store.Op, verb store.Verb, compute func(now int64)) {
	var space [8]place
	places := space[:0]
	for i := range ops {
		hash := keyhash.Of(ops[i].Counter, ops[i].Key)
		places = append(places, place{c.groupOf(ops[i].Policy).shardOf(hash), hash})
	}
	crowded, grown := c.try(places, ops, verb, compute, false)
	if crowded != nil {
		for _, g := range crowded {
			c.room.make(g, keys, int64(len(crowded)), 1, c.now())
		}
		_, grown = c.try(places, ops, verb, compute, true)
	}
	if grown.group != nil && c.room.lacks(logBytes, 0) {
		c.room.make(grown.group, logBytes, 0, grown.bytes, c.now())
	}
}

// try changes nothing if new counters need room and it is not forced. It then
// returns their groups.
func (c *counters) try(places []place, ops []store.Op, verb store.Verb, compute func(now int64), force bool) (crowded []*group, grown growth) {
	var space [8]*shard
	defer unlock(lock(space[:0], places))

	now := c.now() // read under the locks, so that one counter's time runs forward
	var missing int64
	for i, p := range places {
		if !p.shard.load(p.hash, &ops[i], now) {
			missing++
		}
	}
	compute(now)
	if missing > 0 && !force && c.room.lacks(keys, missing) {
		crowded = groupsOfNew(places, ops, now)
	}
	if crowded == nil {
		grown = c.save(places, ops, verb, now)
	}
	return crowded, grown
}

// groupsOfNew returns the group of each counter that saving would add.
func groupsOfNew(places []place, ops []store.Op, now int64) (groups []*group) {
	for i, p := range places {
		out := &ops[i].Outcome
		if out.Write && out.Expires > now && p.shard.find(p.hash) == nil {
			groups = append(groups, p.shard.group)
		}
	}
	return groups
}

// save commits the outcomes, and returns the log that has grown most.
func (c *counters) save(places []place, ops []store.Op, verb store.Verb, now int64) (most growth) {
	for i, p := range places {
		before := p.shard.amounts()
		p.shard.save(p.hash, &ops[i], verb, now)
		if p.shard.amounts() == before {
			continue
		}
		c.room.account(p.shard, before)
		if more := p.shard.logBytes - before[logBytes]; more > most.bytes {
			most = growth{p.shard.group, more}
		}
	}
	return most
}

// lock locks the places' shards, and appends them. All calls lock in one order, so
// that no two wait for each other.
func lock(shards []*shard, places []place) []*shard {
	for _, p := range places {
		shards = append(shards, p.shard)
	}
	if len(shards) > 1 {
		slices.SortFunc(shards, func(a, b *shard) int { return cmp.Compare(a.order, b.order) })
		shards = slices.Compact(shards)
	}
	for _, s := range shards {
		s.Lock()
	}
	return shards
}

func unlock(shards []*shard) {
	for _, s := range shards {
		s.Unlock()
	}
}
