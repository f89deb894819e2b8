// Package memstore keeps counters in this process's memory. It is the default
// store.
//
// It runs no goroutine: expired counters are swept by the calls that add new
// ones. When it is full it drops expired counters, and then those of the policy
// that is being flooded, the smallest share of the limit used first.
package memstore

import (
	"cmp"
	"fmt"
	"log/slog"
	"math/bits"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/internal/support/memo"
	"github.com/ratelimit/ratelimit/core/store"
)

const (
	defaultMaxKeys     = 1_000_000
	defaultMaxLogBytes = 256 << 20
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
	shards := 1 << bits.Len(uint((maxKeys-1)/keysPerShard)) // a power of two, so that a mask picks one
	c := &counters{now: env.Now, shards: min(shards, maxShards)}
	c.room.limit = amounts{keys: int64(maxKeys), logBytes: cmp.Or(s.MaxLogBytes, defaultMaxLogBytes)}
	c.room.log = logbook.New(cmp.Or(env.Logger, slog.New(slog.DiscardHandler)))
	c.others = c.room.addGroup(store.Policy{}, c.shards)
	return c, nil
}

// counters knows a counter only by its policy and its keyhash. Each policy has a group
// of shards, and each shard a lock and a hash table.
type counters struct {
	now    func() int64
	shards int
	groups memo.Map[uint64, *group]
	// firstGroups is a cache in front of groups, by the low byte of a policy's ID. A
	// later policy with the same byte is only in the map.
	firstGroups [256]atomic.Pointer[group]
	// others has the counters of ops that name no policy.
	others *group
	room   room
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

// Stats reports the counters held and evicted.
func (c *counters) Stats() store.Stats {
	return store.Stats{Keys: c.room.used[keys].Load(), Evictions: c.room.evictions.Load()}
}

func (c *counters) Close() error { return nil }
