package counting

import (
	"context"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/store"
)

// leasing is the backend that turns held ops into leases in a shared store. It tells
// a lease.Table of each, which renews them and frees them in the background.
type leasing struct {
	backend
	table *lease.Table
}

func newLeasing(base *failover, o Options) *leasing {
	adjust := func(ops []store.Op) { base.store.Apply(context.Background(), store.Adjust, ops) }
	return &leasing{backend: base, table: lease.NewTable(o.Clock, adjust, o.Freed)}
}

func (l *leasing) ask(ctx context.Context, verb store.Verb, ops []*Op) error {
	if !slices.ContainsFunc(ops, func(op *Op) bool { return op.Held }) {
		return l.backend.ask(ctx, verb, ops)
	}
	err := l.askWithClaims(ctx, verb, ops)
	// Releasing does not wait for the store. So what is in the way may be only what
	// this process has freed already: then let the store learn of that, and ask again.
	if err == nil && l.awaitFreed(ops) {
		err = l.askWithClaims(ctx, verb, ops)
	}
	return err
}

func (l *leasing) askWithClaims(ctx context.Context, verb store.Verb, ops []*Op) error {
	for _, op := range ops {
		if op.Held {
			op.claim = l.table.Begin(&op.Op)
		}
	}
	err := l.backend.ask(ctx, verb, ops)
	charged := err == nil && verb == store.Take && passed(ops)
	for _, op := range ops {
		if op.Held {
			op.claim.End(charged && op.admits(), recordOf(op))
		}
	}
	return err
}

// recordOf tells whether an op's call to the store failed, as it may have run all the same.
func recordOf(op *Op) lease.Record {
	if op.Err != nil || op.Status == Local {
		return lease.Unknown
	}
	return lease.Known
}

func (l *leasing) awaitFreed(ops []*Op) (waited bool) {
	for _, op := range ops {
		limiting := op
		if op.openOf != nil {
			limiting = op.openOf
		}
		if op.Held && op.claim.Overstated && limiting.Status == Stored && limiting.rejects() {
			l.table.AwaitFreed(&op.Op)
			waited = true
		}
	}
	return waited
}

func (l *leasing) read(ctx context.Context, ops []*Op) error {
	for _, op := range ops {
		if op.Held {
			op.Rule = lease.Shared(op.Rule, 0) // no holder asks
		}
	}
	return l.backend.read(ctx, ops)
}

func (l *leasing) release(charge Charge, units int64) {
	l.backend.release(charge, units)
	charge.claim.Free(charge.waitedFor())
}

func (l *leasing) close() error {
	l.table.Close()
	return l.backend.close()
}
