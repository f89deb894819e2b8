// Package memstore keeps counters in this process's memory. It is the default
// store.
//
// It runs no goroutine: expired counters are swept by the calls that add new
// ones. When it is full it drops expired counters, and then those of the policy
// that is being flooded, the smallest share of the limit used first.
package memstore

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/bits"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/internal/support/memo"
	"github.com/ratelimit/ratelimit/core/store"
)

const (
	defaultMaxKeys, defaultMaxLogBytes = 1_000_000, 256 << 20
	// keysPerShard bounds the work of growing or sweeping one shard, and so the
	// longest pause ("Ten million clients" in examples/bench).
	keysPerShard = 4096
	maxShards    = 1 << 15
)

// Store is the memory store. The zero value is ready to use. Each engine that
// opens it gets counters of its own.
type Store struct {
	// MaxKeys bounds the number of counters. Default: 1,000,000.
	MaxKeys int
	// MaxLogBytes bounds the logs of moving windows. Default: 256 MiB.
	MaxLogBytes int64
}

// Check accepts every algorithm.
func (Store) Check(*algorithm.Algorithm) error { return nil }

// KeepsLeases implements store.Leaser.
func (Store) KeepsLeases() {}

// Open returns empty counters.
func (s Store) Open(env store.Env) (store.Counters, error) {
	if s.MaxKeys < 0 || s.MaxLogBytes < 0 {
		return nil, fmt.Errorf("MaxKeys is %d and MaxLogBytes %d; set at least 1, or 0 for the default", s.MaxKeys, s.MaxLogBytes)
	}
	maxKeys := cmp.Or(s.MaxKeys, defaultMaxKeys)
	c := &counters{now: env.Now, shards: min(1<<bits.Len(uint((maxKeys-1)/keysPerShard)), maxShards)}
	c.room.limit = amounts{int64(maxKeys), cmp.Or(s.MaxLogBytes, defaultMaxLogBytes)}
	c.room.log = logbook.New(cmp.Or(env.Logger, slog.New(slog.DiscardHandler)))
	c.others = c.room.addGroup(store.Policy{}, c.shards)
	return c, nil
}

// counters knows a counter only by its policy and its keyhash.
type counters struct {
	now    func() int64
	shards int
	groups memo.Map[uint64, *group]
	// firstGroups spares most policies the map: each place has the first whose ID led there.
	firstGroups [256]atomic.Pointer[group]
	// others has the counters of ops that name no policy.
	others *group
	room   room
}

// place is where a counter is.
type place struct {
	shard *shard
	hash  uint64
}

func (c *counters) groupOf(p *store.Policy) *group {
	if p == nil {
		return c.others
	}
	if g := c.firstGroups[uint8(p.ID)].Load(); g != nil && g.id == p.ID {
		return g
	}
	if g, ok := c.groups.Get(p.ID); ok {
		return g
	}
	return c.newGroup(p)
}

func (c *counters) newGroup(p *store.Policy) *group {
	c.room.adding.Lock()
	defer c.room.adding.Unlock()
	if g, ok := c.groups.Get(p.ID); ok {
		return g
	}
	if len(c.room.all()) >= memo.MaxEntries {
		return c.others
	}
	g := c.room.addGroup(*p, c.shards)
	c.firstGroups[uint8(p.ID)].CompareAndSwap(nil, g)
	return c.groups.Put(p.ID, g)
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
func (c *counters) change(ops []store.Op, verb store.Verb, compute func(now int64)) {
	var space [8]place
	places := space[:0]
	for i := range ops {
		hash := keyhash.Of(ops[i].Counter, ops[i].Key)
		places = append(places, place{c.groupOf(ops[i].Policy).shardOf(hash), hash})
	}
	crowded, grown := c.changeLocked(places, ops, verb, compute, false)
	if crowded != nil {
		for _, g := range crowded {
			c.room.make(g, keys, int64(len(crowded)), 1, c.now())
		}
		_, grown = c.changeLocked(places, ops, verb, compute, true)
	}
	if grown.shard != nil && c.room.lacks(logBytes, 0) {
		c.room.make(grown.shard.group, logBytes, 0, grown.bytes, c.now())
	}
}

// growth is a log that has got more memory.
type growth struct {
	shard *shard
	bytes int64
}

// changeLocked changes nothing if new counters need room and it is not forced. It
// then returns their groups.
func (c *counters) changeLocked(places []place, ops []store.Op, verb store.Verb, compute func(now int64), force bool) (crowded []*group, grown growth) {
	var space [8]*shard
	locks := space[:0]
	for _, p := range places {
		locks = append(locks, p.shard)
	}
	if len(locks) > 1 {
		slices.SortFunc(locks, func(a, b *shard) int { return cmp.Compare(a.order, b.order) })
		locks = slices.Compact(locks)
	}
	for _, s := range locks {
		s.Lock()
	}
	defer unlock(locks)

	var missing int64
	for i, p := range places {
		if !p.shard.load(p.hash, &ops[i]) {
			missing++
		}
	}
	now := c.now() // read under the locks, so that one counter's time runs forward
	compute(now)
	if missing > 0 && !force && c.room.lacks(keys, missing) {
		for i, p := range places {
			if out := &ops[i].Outcome; out.Write && out.Expires > now && p.shard.find(p.hash) == nil {
				crowded = append(crowded, p.shard.group)
			}
		}
		if crowded != nil {
			return crowded, grown
		}
	}
	for i, p := range places {
		before := p.shard.amounts()
		if p.shard.save(p.hash, &ops[i], verb, now); p.shard.amounts() != before {
			c.room.account(p.shard, before)
			if more := p.shard.logBytes - before[logBytes]; more > grown.bytes {
				grown = growth{p.shard, more}
			}
		}
	}
	return nil, grown
}

func unlock(shards []*shard) {
	for _, s := range shards {
		s.Unlock()
	}
}

// Stats reports the counters held and evicted.
func (c *counters) Stats() store.Stats {
	return store.Stats{Keys: c.room.used[keys].Load(), Evictions: c.room.evictions.Load()}
}

func (c *counters) Close() error { return nil }
