package memstore

import "sync/atomic"

// group is the counters of one policy. Its shards come as they are needed, so
// that a thousand quiet policies take little memory.
type group struct {
	id     uint64
	name   string
	order  int
	shards []atomic.Pointer[shard]
	used   [resources]atomic.Int64

	// The lock of room guards the rest.

	// grown is what the group has gained while the store was full, and flooded
	// says that this was too much.
	grown   amounts
	flooded [resources]bool
	// cursor is the shard where the next search for room starts.
	cursor int
}

func (g *group) shardOf(hash uint64) *shard {
	i := int(hash & uint64(len(g.shards)-1))
	if s := g.shards[i].Load(); s != nil {
		return s
	}
	g.shards[i].CompareAndSwap(nil, &shard{group: g, order: g.order*maxShards + i})
	return g.shards[i].Load()
}

// withExpired returns a shard that may hold expired counters, or nil.
func (g *group) withExpired(now int64) *shard {
	if g.used[keys].Load() == 0 {
		return nil
	}
	for i := range g.shards {
		at := (g.cursor + i) % len(g.shards)
		s := g.shards[at].Load()
		if s != nil && s.soonest.get() <= milliseconds(now) {
			g.cursor = at + 1
			return s
		}
	}
	return nil
}

// lightest returns the shard that may hold the smallest share, with that share,
// or nil if all are empty.
func (g *group) lightest() (lightest *shard, share uint64) {
	share = unbounded
	start := g.cursor
	for i := range g.shards {
		at := (start + i) % len(g.shards)
		s := g.shards[at].Load()
		if s != nil && s.lightest.get() < share {
			lightest = s
			share = s.lightest.get()
			g.cursor = at + 1
		}
	}
	return lightest, share
}
