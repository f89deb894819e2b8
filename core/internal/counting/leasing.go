package counting

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/store"
)

// A server that could not renew its open charges for leaseAtRisk may have lost them. It
// delivers their refunds within backlogDue of the store's return.
const (
	leaseAtRisk = lease.DefaultLength / 3
	backlogDue  = 3 * time.Second
)

// leasing is the backend that turns held ops into leases in a shared store. It tells
// a lease.Table of each, which has them renewed and freed in the background.
type leasing struct {
	backend
	table *lease.Table
}

func newLeasing(base *failover, o Options) *leasing {
	table := lease.NewTable(lease.Options{
		Clock:     o.Clock,
		Store:     base.store,
		Sender:    base.sender,
		InBacklog: base.backlog.Has,
		Freed:     o.Freed,
	})
	base.backlog.OpenChargesUnsent = func(counter uint64, key []byte) bool { return table.Unsent(counter^openSalt, key) }
	return &leasing{backend: base, table: table}
}

func (l *leasing) ask(ctx context.Context, verb store.Verb, ops []*Op) error {
	if !slices.ContainsFunc(ops, isHeld) {
		return l.backend.ask(ctx, verb, ops)
	}
	for _, op := range ops {
		if op.Held {
			l.table.SendHeld(&op.Op) // what was taken in an outage goes first
		}
	}
	err := l.askWithClaims(ctx, verb, ops)
	// Releasing does not wait for the store. So what is in the way may be only what
	// this process has freed already: then let the store learn of that, and ask again.
	if err == nil && l.sendFreed(ops) {
		err = l.askWithClaims(ctx, verb, ops)
	}
	l.markUnsettled(ops)
	return err
}

func (l *leasing) askWithClaims(ctx context.Context, verb store.Verb, ops []*Op) error {
	for _, op := range ops {
		if op.Held {
			op.claim = l.table.Begin(&op.Op, op.limiting().Hash())
		}
	}
	err := l.backend.ask(ctx, verb, ops)
	charged := err == nil && verb == store.Take && passed(ops)
	for _, op := range ops {
		if !op.Held {
			continue
		}
		held := charged && op.admits() && op.Cost > 0
		recorded := held && op.Status == Stored || op.takenBack
		op.claim.End(lease.Result{Held: held, Recorded: recorded, Units: op.Outcome.Stamp, Failure: op.failure})
	}
	return err
}

func (l *leasing) sendFreed(ops []*Op) (sent bool) {
	for _, op := range ops {
		limiting := op.limiting()
		if op.Held && op.claim.Overstated && limiting.Status == Stored && limiting.rejects() {
			l.table.SendFreed(&op.Op)
			sent = true
		}
	}
	return sent
}

// markUnsettled is for the first moments after a long outage.
func (l *leasing) markUnsettled(ops []*Op) {
	last := l.table.Store.LastOutage()
	unsettled := last != nil && last.Until.Sub(last.Since) > leaseAtRisk && time.Since(last.Until) < backlogDue
	for _, op := range ops {
		op.Unsettled = unsettled && op.openOf != nil
	}
}

func (l *leasing) read(ctx context.Context, ops []*Op) error {
	for _, op := range ops {
		if op.Held {
			l.table.SendHeld(&op.Op)
			op.Rule = lease.Shared(op.Rule, 0) // no holder asks
		} else if op.Refundable { // its backlog may wait for its open charges
			l.table.SendHeld(&store.Op{Counter: op.Counter ^ openSalt, Key: op.Key})
		}
	}
	return l.backend.read(ctx, ops)
}

func (l *leasing) release(charge Charge, units int64) {
	l.backend.release(charge, units)
	charge.claim.Free()
}

func (l *leasing) close(deadline time.Time) error {
	l.table.Close()
	return l.backend.close(deadline)
}
