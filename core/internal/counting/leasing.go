package counting

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/store"
)

// backlogDue is how soon after the store's return all servers have found it, and delivered their refunds.
const backlogDue = 3 * time.Second

// leasing is the backend that turns held ops into leases in a shared store. It tells
// a lease.Table of each, which has them renewed and freed in the background.
type leasing struct {
	backend
	table *lease.Table
	// freesAtOnce is for a test's store, where a release in the background would make answers vary.
	freesAtOnce bool
}

func newLeasing(base *failover, inProcess bool, o Options) *leasing {
	table := lease.NewTable(lease.Options{
		Clock:     o.Clock,
		Store:     base.store,
		Sender:    base.sender,
		InBacklog: base.backlog.Has,
		Freed:     o.Freed,
	})
	base.backlog.OpenChargesUnsent = func(counter uint64, key []byte) bool { return table.Unsent(counter^openSalt, key) }
	return &leasing{backend: base, table: table, freesAtOnce: inProcess}
}

func (l *leasing) ask(ctx context.Context, verb store.Verb, ops []*Op) error {
	if !slices.ContainsFunc(ops, isHeld) {
		return l.backend.ask(ctx, verb, ops)
	}
	l.sendHeld(ops) // what was taken in an outage goes first
	if verb == store.Peek {
		l.sendClosed(ops)
	}
	err := l.askWithHolds(ctx, verb, ops)
	// Releasing does not wait for the store. So what is in the way may be only what
	// this process has freed already: then let the store learn of that, and ask again.
	if err == nil && !slices.ContainsFunc(ops, (*Op).charged) && l.sendFreed(ops) {
		err = l.askWithHolds(ctx, verb, ops)
	}
	l.noteIfJustBack(ops)
	return err
}

func (l *leasing) askWithHolds(ctx context.Context, verb store.Verb, ops []*Op) error {
	for _, op := range ops {
		if op.Held {
			op.hold = l.table.Begin(&op.Op, op.limiting().Hash())
		}
	}
	err := l.backend.ask(ctx, verb, ops)
	for _, op := range ops {
		if op.Held {
			op.hold.End(lease.Result{Held: op.charged(), Recorded: op.chargedIn == Stored, Units: op.Outcome.Own, Failure: op.failure})
		}
	}
	return err
}

func (l *leasing) sendFreed(ops []*Op) (sent bool) {
	var hashes []uint64
	for _, op := range ops {
		limiting := op.limiting()
		if op.Held && op.hold.Overstated && limiting.Status == Stored && limiting.rejects() {
			hashes = append(hashes, op.Hash())
		}
	}
	l.table.SendFreed(hashes)
	return len(hashes) > 0
}

// sendClosed keeps the charges that this process has closed from being read as open.
func (l *leasing) sendClosed(ops []*Op) {
	var hashes []uint64
	for _, op := range ops {
		if op.openOf != nil {
			hashes = append(hashes, op.Hash())
		}
	}
	l.table.SendFreed(hashes)
}

// noteIfJustBack is for the first moments after an outage.
func (l *leasing) noteIfJustBack(ops []*Op) {
	last := l.table.Store.LastOutage()
	justBack := last != nil && time.Since(last.Until) < backlogDue
	for _, op := range ops {
		op.StoreJustBack = justBack
	}
}

func (l *leasing) sendHeld(ops []*Op) {
	var room [4]uint64
	hashes := room[:0]
	for _, op := range ops {
		if op.Held {
			hashes = append(hashes, op.Hash())
		} else if op.Refundable { // its backlog may wait for its open charges
			hashes = append(hashes, keyhash.Of(op.Counter^openSalt, op.Key))
		}
	}
	l.table.SendHeld(hashes)
}

func (l *leasing) read(ctx context.Context, ops []*Op) error {
	l.sendHeld(ops)
	for _, op := range ops {
		if op.Held {
			op.Rule = lease.Shared(op.Rule, 0) // no holder asks
		}
	}
	return l.backend.read(ctx, ops)
}

func (l *leasing) release(charge Charge, units int64) {
	l.backend.release(charge, units)
	charge.hold.Free()
	if l.freesAtOnce {
		l.table.SendFreed([]uint64{keyhash.Of(charge.Counter, []byte(charge.Key))})
	}
}

func (l *leasing) close(deadline time.Time) error {
	l.table.Close()
	return l.backend.close(deadline)
}
