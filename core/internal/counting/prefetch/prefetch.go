// Package prefetch charges a busy key's units in advance, and spends them from memory.
//
// An advance is an ordinary charge, made in the background, so the store's count is
// never below what was admitted. A request that finds none goes the exact way.
package prefetch

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

const (
	// Demand is counted by the tick. An advance covers two, and is topped up when half is spent.
	tick = 100 * time.Millisecond
	// holdFor, in microseconds, is how long after the last top-up the rest goes back.
	holdFor = 400_000
	// A key is busy if an advance would serve this many requests.
	busyFrom = 4
	// shareOfRest bounds what is held to a hundredth of what is left.
	shareOfRest = 100

	shards, maxPerShard = 64, 256
	// returnSize keeps one call from holding the store up.
	returnSize = 256
)

// Apply calls the store, and reports whether it answered every op.
type Apply func(context.Context, store.Verb, []store.Op) bool

// Table is one engine's advances. It is safe for concurrent use.
type Table struct {
	apply  Apply
	now    func() int64
	shards [shards]shard

	mu       sync.Mutex
	sweeping atomic.Bool
	stop     chan struct{}
	work     sync.WaitGroup
}

type shard struct {
	sync.Mutex
	keys map[terms]*key
}

// terms has the limit and the period, so that no advance is spent under others.
type terms struct {
	hash       uint64
	limit, end int64
}

type key struct {
	op store.Op
	// held units of the window stamp may be spent until a time on the engine's clock.
	held, stamp, until int64
	// left is what the store had left at its last answer, and skew how far its clock was ahead.
	left, skew int64
	// The units asked for in this tick and in the last.
	demand, before int64
	asking         bool
}

// spent is a request's units out of an advance.
type spent struct {
	shard *shard
	key   *key
	op    int
}

// NewTable returns an empty table, which runs no goroutine until it is used.
func NewTable(apply Apply, now func() int64) *Table {
	return &Table{apply: apply, now: now, stop: make(chan struct{})}
}

// Take is the store's, all or nothing. hashOf gives the hash of an op that may be
// prefetched, and else zero.
func (t *Table) Take(ctx context.Context, ops []store.Op, hashOf func(int) uint64) (answered bool) {
	var space [4]spent
	taken, now := space[:0], t.now()
	var rest []int
	for i := range ops {
		if s := t.spend(&ops[i], hashOf(i), now); s.key != nil {
			s.op, taken = i, append(taken, s)
		} else {
			rest = append(rest, i)
		}
	}
	if len(rest) == 0 {
		return true
	}
	exact := make([]store.Op, len(rest))
	for n, i := range rest {
		exact[n] = ops[i]
	}
	answered = t.apply(ctx, store.Take, exact)
	for n, i := range rest {
		if ops[i] = exact[n]; answered {
			t.learn(&ops[i], hashOf(i))
		}
	}
	if !answered || slices.ContainsFunc(exact, func(op store.Op) bool { return !op.Outcome.Allowed && !op.Shadow }) {
		for _, s := range taken {
			s.undo(&ops[s.op])
		}
	}
	return answered
}

func termsOf(op *store.Op, hash uint64) terms { return terms{hash, op.Rule.Limit, op.Rule.Ends[1]} }

// spend answers an op from its key's advance, if that covers it.
func (t *Table) spend(op *store.Op, hash uint64, now int64) spent {
	if hash == 0 {
		return spent{}
	}
	s := &t.shards[hash%shards]
	s.Lock()
	defer s.Unlock()
	k := s.keys[termsOf(op, hash)]
	if k == nil {
		return spent{}
	}
	if k.demand += op.Cost; now >= k.until || k.held < op.Cost {
		return spent{}
	}
	k.held, op.Now, op.Err = k.held-op.Cost, now+k.skew, nil
	op.Outcome = algorithm.Outcome{Result: algorithm.Result{Allowed: true, Remaining: k.left + k.held, Reset: max(k.stamp-op.Now, 1), Stamp: k.stamp}}
	t.topUp(s, k, op.Cost, now)
	return spent{shard: s, key: k}
}

// undo puts the units back. If their window is over, so is their charge.
func (s spent) undo(op *store.Op) {
	s.shard.Lock()
	defer s.shard.Unlock()
	if op.Outcome.Remaining += op.Cost; s.key.stamp == op.Outcome.Stamp {
		s.key.held += op.Cost
	}
}

// learn takes in the answer to a request that went the exact way.
func (t *Table) learn(op *store.Op, hash uint64) {
	if hash == 0 {
		return
	}
	s, id := &t.shards[hash%shards], termsOf(op, hash)
	s.Lock()
	defer s.Unlock()
	k := s.keys[id]
	if k == nil {
		if len(s.keys) >= maxPerShard || op.Outcome.Remaining < shareOfRest*busyFrom*op.Cost || !t.startSweeping() {
			return
		}
		if k = (&key{op: store.Op{Counter: op.Counter, Key: slices.Clone(op.Key), Policy: op.Policy, Rule: op.Rule}, demand: op.Cost}); s.keys == nil {
			s.keys = map[terms]*key{}
		}
		s.keys[id] = k
	}
	k.left = op.Outcome.Remaining
	t.topUp(s, k, op.Cost, t.now())
}

// topUp asks for an advance in the background, if the key is due one.
func (t *Table) topUp(s *shard, k *key, cost, now int64) {
	size := min(2*max(k.demand, k.before), k.left/shareOfRest)
	if k.asking || size < busyFrom*max(cost, 1) || 2*k.held > size || k.held > 0 && now >= k.until {
		return
	}
	op := k.op
	op.Cost = size - k.held
	k.asking = t.start(func() { t.advance(s, k, op) })
}

func (t *Table) advance(s *shard, k *key, op store.Op) {
	sent, ops := t.now(), []store.Op{op, ledgerOf(&op)}
	answered := t.apply(context.Background(), store.Take, ops)
	out := ops[0].Outcome
	s.Lock()
	defer s.Unlock()
	if k.asking = false; !answered || !out.Allowed {
		k.left = 0
		return
	}
	if k.stamp != out.Stamp {
		k.held = 0
	}
	// Counting from the sending keeps every unit inside its window.
	k.held, k.stamp, k.until = k.held+op.Cost, out.Stamp, sent+min(holdFor, out.Reset)
	k.left, k.skew = out.Remaining, ops[0].Now-t.now()
}

// start runs work in the background, unless the table is closed.
func (t *Table) start(work func()) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	select {
	case <-t.stop:
		return false
	default:
		t.work.Go(work)
		return true
	}
}
