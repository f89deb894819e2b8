// Package memstore keeps counters in this process's memory. It is the default
// store.
//
// It runs no goroutine: expired counters are swept by the calls that add new
// ones. At MaxKeys it drops expired counters, then those with the smallest
// share of their limit used, so a flood of new keys does not free an exhausted
// client while anything else can go.
package memstore

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/keyhash"
	"github.com/ratelimit/ratelimit/core/store"
)

const (
	defaultMaxKeys = 1_000_000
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
}

// Check accepts every algorithm.
func (Store) Check(*algorithm.Algorithm) error { return nil }

// Open returns empty counters.
func (s Store) Open(env store.Env) (store.Counters, error) {
	if s.MaxKeys < 0 {
		return nil, fmt.Errorf("MaxKeys is %d; set at least 1, or 0 for the default", s.MaxKeys)
	}
	maxKeys := cmp.Or(s.MaxKeys, defaultMaxKeys)
	shards := min(1<<bits.Len(uint((maxKeys-1)/keysPerShard)), maxShards)
	return &counters{now: env.Now, maxKeys: int64(maxKeys), shards: make([]shard, shards)}, nil
}

// counters knows a counter only by its keyhash.
type counters struct {
	now     func() int64
	maxKeys int64
	shards  []shard

	keys, evictions atomic.Int64

	evicting sync.Mutex
	cursor   int      // the shard where the next search for room starts
	ranks    []uint64 // scratch space for evict
}

func (c *counters) Apply(_ context.Context, verb store.Verb, ops []store.Op) error {
	if !c.apply(verb, ops, false) {
		c.makeRoom(int64(len(ops)))
		c.apply(verb, ops, true)
	}
	return nil
}

// apply reports false, with nothing changed, if it needs room and is not forced.
func (c *counters) apply(verb store.Verb, ops []store.Op, force bool) bool {
	var hashSpace [8]uint64
	var lockSpace [8]int
	hashes, locks := hashSpace[:0], lockSpace[:0]
	for i := range ops {
		hash := keyhash.Of(ops[i].Counter, ops[i].Key)
		hashes, locks = append(hashes, hash), append(locks, c.shardOf(hash))
	}
	if len(locks) > 1 {
		slices.Sort(locks)
		locks = slices.Compact(locks)
	}
	for _, i := range locks {
		c.shards[i].Lock()
	}
	defer c.unlock(locks)

	var missing int64
	for i, hash := range hashes {
		if !c.shards[c.shardOf(hash)].load(hash, &ops[i]) {
			missing++
		}
	}
	now := c.now() // read under the locks, so that one counter's time runs forward
	store.Compute(verb, ops, now)
	if missing > 0 && !force && c.keys.Load()+missing > c.maxKeys && admits(ops) {
		return false
	}
	for i, hash := range hashes {
		if change := c.shards[c.shardOf(hash)].save(hash, &ops[i], verb, now); change != 0 {
			c.keys.Add(change)
		}
	}
	return true
}

func admits(ops []store.Op) bool {
	return slices.ContainsFunc(ops, func(op store.Op) bool { return op.Outcome.Write && op.Outcome.Allowed })
}

func (c *counters) shardOf(hash uint64) int { return int(hash & uint64(len(c.shards)-1)) }

func (c *counters) unlock(shards []int) {
	for _, i := range shards {
		c.shards[i].Unlock()
	}
}

// Stats reports the counters held and evicted.
func (c *counters) Stats() store.Stats {
	return store.Stats{Keys: c.keys.Load(), Evictions: c.evictions.Load()}
}

func (c *counters) Close() error { return nil }
