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
	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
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

	shards      = 64
	maxPerShard = 256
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
	advances map[terms]*advance
}

// terms has the limit and the period, so that no advance is spent under others.
type terms struct {
	hash       uint64
	limit, end int64
}

// advance is what is known of one busy key.
type advance struct {
	op store.Op
	// held units of the window stamp may be spent until a time on the engine's clock.
	held, stamp, until int64
	// left is what the store had left at its last answer, and skew how far its clock was ahead.
	left, skew int64
	// demand is the units asked for in this tick, and lastDemand in the one before.
	demand, lastDemand int64
	// asking says that a top-up is under way.
	asking bool
}

// NewTable returns an empty table, which runs no goroutine until it is used.
func NewTable(apply Apply, now func() int64) *Table {
	return &Table{apply: apply, now: now, stop: make(chan struct{})}
}

func (t *Table) locate(op *store.Op) (*shard, terms) {
	hash := keyhash.Of(op.Counter, op.Key)
	return &t.shards[hash%shards], terms{hash: hash, limit: op.Rule.Limit, end: op.Rule.Ends[1]}
}

// Covers answers an op out of its key's advance as a Peek would, if that has enough. It counts
// the op as demand in any case.
func (t *Table) Covers(op *store.Op) bool {
	now := t.now()
	s, id := t.locate(op)
	s.Lock()
	defer s.Unlock()
	a := s.advances[id]
	if a == nil {
		return false
	}
	a.demand += op.Cost
	if !a.covers(op.Cost, now) {
		return false
	}
	a.answer(op, now)
	return true
}

// Spend follows Covers, and charges the op to the advance if that still has enough.
func (t *Table) Spend(op *store.Op) bool {
	now := t.now()
	s, id := t.locate(op)
	s.Lock()
	defer s.Unlock()
	a := s.advances[id]
	if a == nil || !a.covers(op.Cost, now) {
		return false
	}
	a.held -= op.Cost
	a.answer(op, now)
	t.topUpIfDue(s, a, op.Cost, now)
	return true
}

func (a *advance) covers(cost, now int64) bool { return now < a.until && cost <= a.held }

func (a *advance) answer(op *store.Op, now int64) {
	op.Now = now + a.skew
	op.Err = nil
	op.Outcome = algorithm.Outcome{Result: algorithm.Result{
		Allowed:   true,
		Remaining: a.left + a.held,
		Reset:     max(a.stamp-op.Now, 1), // a fixed window's stamp is its end
		Stamp:     a.stamp,
	}}
}

// Learn takes in the store's answer to an op that Spend did not cover.
func (t *Table) Learn(op *store.Op) {
	s, id := t.locate(op)
	s.Lock()
	defer s.Unlock()
	a := s.advances[id]
	if a == nil {
		roomForAnAdvance := op.Outcome.Remaining >= shareOfRest*busyFrom*op.Cost
		if len(s.advances) >= maxPerShard || !roomForAnAdvance || !t.startSweeping() {
			return
		}
		a = &advance{demand: op.Cost}
		a.op = store.Op{Counter: op.Counter, Key: slices.Clone(op.Key), Policy: op.Policy, Rule: op.Rule}
		if s.advances == nil {
			s.advances = map[terms]*advance{}
		}
		s.advances[id] = a
	}
	a.left = op.Outcome.Remaining
	t.topUpIfDue(s, a, op.Cost, t.now())
}

func (t *Table) topUpIfDue(s *shard, a *advance, cost, now int64) {
	size := min(2*max(a.demand, a.lastDemand), a.left/shareOfRest)
	busy := size >= busyFrom*max(cost, 1)
	halfSpent := 2*a.held <= size
	dueBack := a.held > 0 && now >= a.until
	if a.asking || !busy || !halfSpent || dueBack {
		return
	}
	op := a.op
	op.Cost = size - a.held
	a.asking = t.start(func() { t.topUp(s, a, op) })
}

// topUp charges the store in advance. It runs in the background.
func (t *Table) topUp(s *shard, a *advance, op store.Op) {
	sent := t.now()
	ops := []store.Op{op, ledgerOf(&op)}
	answered := t.apply(context.Background(), store.Take, ops)
	out := ops[0].Outcome

	s.Lock()
	defer s.Unlock()
	a.asking = false
	if !answered || !out.Allowed {
		a.left = 0
		return
	}
	if a.stamp != out.Stamp {
		a.held = 0 // its window is over
	}
	a.held += op.Cost
	a.stamp = out.Stamp
	a.until = sent + min(holdFor, out.Reset) // counting from the sending keeps every unit inside its window
	a.left = out.Remaining
	a.skew = ops[0].Now - t.now()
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
