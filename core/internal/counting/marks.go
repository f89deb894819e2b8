package counting

import (
	"context"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/counting/lowered"
	"github.com/ratelimit/ratelimit/core/internal/support/memo"
	"github.com/ratelimit/ratelimit/core/store"
)

// Times are in microseconds.
const (
	second = 1_000_000
	day    = 86_400 * second
	// markForAtMost is the longest that an elastic window can be stretched.
	markForAtMost = 3660 * day
)

// markSalt names an endpoint's mark. It is part of the stored format.
var markSalt = key.Fingerprint("endpoint")

// endpointMarks notes in the store at which endpoints a policy is being counted, and
// since when. The first release wrote no marks, so migration learns two things:
//
//   - The counters of a method that has a mark are in use, and are no old ones.
//   - Once a shared endpoint's mark is older than any counter can be, there is nothing
//     more to look for, however often the servers restart.
//
// A mark is one counter for all clients: an elastic window with room for one request.
// Its start says since when, and each further request stretches it. A process sends
// one at its first request there, and then at most once a day.
type endpointMarks struct {
	store *failover
	// kept is false for a store without elastic windows. There no endpoint has a mark,
	// and each process goes by the time of its own first request.
	kept  bool
	known memo.Map[uint64, *mark]
}

// mark is what this process knows of one. Its times are on the store's clock.
type mark struct {
	// since is zero until the store has answered.
	since, renewAt atomic.Int64
}

func renewalInterval(r *algorithm.Rule) int64 { return max(lowered.Lifetime(r), day) }

func markCounter(e *Endpoint) uint64 { return e.Base ^ e.ID ^ markSalt }

// markOf returns the op of a counter's mark, which outlasts each counter that is
// charged before the next renewal.
func markOf(op *Op, cost int64) *Op {
	rule := &algorithm.Rule{
		Algorithm:  algorithm.ElasticWindow,
		Limit:      1,
		Capacity:   1,
		Interval:   2 * renewalInterval(op.Rule),
		MaxLockout: markForAtMost,
	}
	return &Op{Op: store.Op{Counter: markCounter(op.Endpoint), Key: key.AppendGlobal(nil), Policy: op.Policy, Rule: rule, Cost: cost}}
}

// renew marks the endpoint of an op that the store has just charged, if that is due.
func (marks *endpointMarks) renew(ctx context.Context, op *Op) {
	m, ok := marks.known.Get(markCounter(op.Endpoint))
	if !ok {
		m = marks.known.Put(markCounter(op.Endpoint), new(mark))
	}
	if !marks.kept {
		m.since.CompareAndSwap(0, op.Now)
		return
	}
	// One request renews. If it fails, another tries a second later.
	due := m.renewAt.Load()
	if op.Now < due || !m.renewAt.CompareAndSwap(due, op.Now+second) {
		return
	}
	renewal := markOf(op, 1)
	if marks.store.toStore(ctx, store.Take, []*Op{renewal}) == nil {
		m.since.Store(renewal.Outcome.Stamp)
		m.renewAt.Store(op.Now + renewalInterval(op.Rule))
	}
}

// outlivedOldCounters reports whether an op's endpoint has been marked for so long
// that the first release's counters have all expired.
func (marks *endpointMarks) outlivedOldCounters(op *Op) bool {
	m, ok := marks.known.Get(markCounter(op.Endpoint))
	return ok && m.since.Load() != 0 && op.Now-m.since.Load() > lowered.Lifetime(op.Rule)
}

// lacksMark reports whether the store says that an op's endpoint has no mark.
func (marks *endpointMarks) lacksMark(ctx context.Context, op *Op) bool {
	if !marks.kept {
		return true
	}
	m := markOf(op, 0)
	return marks.store.read(ctx, []*Op{m}) == nil && m.Used() == 0
}
