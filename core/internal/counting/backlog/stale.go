package backlog

import (
	"context"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/counting/lowered"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file keeps a local copy that was too high from harming a client. Package lowered
// says how that comes about. Two things rest on the copy: a ban, and how much of a doubt
// is refunded.

// question is a Peek whose answer an entry needs before it sends any use.
type question struct {
	op store.Op
	// after is the hash of a counter whose own entry has to be delivered first, or zero.
	after uint64
	// then takes in the answer, under the backlog's lock.
	then func(answer *store.Op)
}

// Mark says that a counter is about to be lowered by units that are not counted as open.
func (b *Backlog) Mark(op *store.Op) { b.edit(op, (*entry).mark) }

func (e *entry) mark() { e.unmarked = e.backlog.Marks != nil }

func (e *entry) refundUnannounced(stamp, units int64) {
	e.mark()
	e.addRefund(stamp, units)
}

// ifStale calls then if another server has lowered a counter, so that the local copy may
// have had too much.
func (e *entry) ifStale(counter store.Op, then func()) {
	b := e.backlog
	if b.Marks == nil {
		return
	}
	e.question = &question{op: b.Marks.Of(&counter), then: func(mark *store.Op) {
		if lowered.ByAnother(mark, e.began) {
			then()
		}
	}}
}

// BanRestsOn says that the ban which is about to be put in the backlog is for a rejection by
// the local copy. If that copy turns out to be stale, the ban holds only if the store
// rejects the request too.
func (b *Backlog) BanRestsOn(ban *store.Op, rejected store.Op, rejectedHash uint64) {
	rejected.Key = slices.Clone(rejected.Key)
	b.edit(ban, func(e *entry) {
		e.ifStale(rejected, func() {
			e.question = &question{op: rejected, after: rejectedHash, then: e.liftIfAdmitted}
		})
	})
}

func (e *entry) liftIfAdmitted(answer *store.Op) {
	if answer.Outcome.Allowed {
		e.dropUse()
		e.backlog.local.Apply(context.Background(), store.Reset, []store.Op{e.op(0)}) // or the next outage would bring it back
	}
}
