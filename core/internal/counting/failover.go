package counting

import (
	"context"
	"errors"
	"slices"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/fallback"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/store"
)

// failover is the backend that calls a shared store, and the only one that knows
// whether that is up.
//
// It keeps a local copy of each answer, and a local count of what this process holds.
// When an op fails, by a timeout or because its shard is being left alone, its
// OnFailure says what happens: it is counted in that local copy, passes, or fails its
// request. A store may fail only in part, so a Take can end up with some ops in the
// store and some in the local copy. It is still all or nothing.
type failover struct {
	store *guard.Store
	local *fallback.Counters
}

func newFailover(guarded *guard.Store, o Options) *failover {
	return &failover{store: guarded, local: fallback.New(o.Env, o.Log)}
}

// Apply calls the store, and keeps its answers for an outage.
func (f *failover) Apply(ctx context.Context, verb store.Verb, ops []store.Op) (answered bool) {
	if ctx.Done() != nil {
		ctx = context.WithoutCancel(ctx) // or a client could escape by hanging up
	}
	answered = f.store.Apply(ctx, verb, ops)
	if answered && verb != store.Reset {
		f.local.Remember(verb, ops)
	}
	return answered
}

func (f *failover) toStore(ctx context.Context, verb store.Verb, ops []*Op) error {
	return send(ctx, f, verb, ops, Stored)
}

func (f *failover) toLocal(ctx context.Context, verb store.Verb, ops []*Op) error {
	if len(ops) > 0 {
		f.local.Using()
	}
	return send(ctx, f.local, verb, ops, Local)
}

func (f *failover) ask(ctx context.Context, verb store.Verb, ops []*Op) error {
	if failure := f.toStore(ctx, verb, ops); failure != nil {
		if err := f.askDuringOutage(ctx, verb, ops, failure); err != nil {
			return err
		}
	}
	if verb == store.Take && passed(ops) {
		for _, op := range ops {
			if op.Held && op.Status == Stored && op.admits() {
				f.countHeld(op.charge(), op.Cost)
			}
		}
	}
	return nil
}

// askDuringOutage answers ops of which some have just failed. The store is asked
// again for the rest, until it has answered all that are left to it.
func (f *failover) askDuringOutage(ctx context.Context, verb store.Verb, ops []*Op, failure error) error {
	var local []*Op
	remote := ops
	for failure != nil {
		if errors.Is(failure, store.ErrBug) || errors.Is(failure, guard.ErrClosed) {
			return failure
		}
		var failed []*Op
		failed, remote = partition(remote, func(op *Op) bool { return op.Err != nil })
		if slices.ContainsFunc(failed, denies) {
			giveUp(ops, Unavailable)
			return nil
		}
		local = append(local, f.moveToLocal(ctx, failed)...)

		// The store must not be charged for a request that the local copy is going to reject.
		if verb == store.Take && len(remote) > 0 && f.rejectsLocally(ctx, local) {
			verb = store.Peek
			local = nil // they have their answers
		}
		failure = f.toStore(ctx, verb, remote)
	}

	if anyRejects(remote) {
		verb = store.Peek
	}
	err := f.toLocal(ctx, verb, local)
	if verb == store.Take && (err != nil || anyRejects(local)) { // another request got there first
		_ = f.toStore(ctx, store.Adjust, refunds(remote)) // a failed refund only counts too much
	}
	return err
}

// failureMode is an op's OnFailure, unless a client may have caused the failure:
// that never lets a request through uncounted.
func failureMode(op *Op) api.FailureMode {
	switch {
	case errors.Is(op.Err, store.ErrFull):
		return api.FailLocal
	case errors.Is(op.Err, store.ErrBusy) && op.OnFailure == api.FailAllow:
		return api.FailLocal
	default:
		return op.OnFailure
	}
}

func denies(op *Op) bool { return failureMode(op) == api.FailDeny && !op.Shadow }

// moveToLocal returns the failed ops that are to be counted locally. The others pass.
func (f *failover) moveToLocal(ctx context.Context, failed []*Op) []*Op {
	local, waived := partition(failed, func(op *Op) bool { return failureMode(op) == api.FailLocal })
	giveUp(waived, FailedOpen)

	// A store that is full can still be read, which brings the local copy up to date.
	var readable []*Op
	for _, op := range local {
		if errors.Is(op.Err, store.ErrFull) && !op.Held {
			readable = append(readable, &Op{Op: op.Op})
		}
		op.Rule = lease.InProcess(op.Rule)
	}
	_ = f.toStore(ctx, store.Peek, readable) // if not, the last answer has to do
	return local
}

// rejectsLocally reports whether the local copy rejects a Take. It charges nothing.
func (f *failover) rejectsLocally(ctx context.Context, ops []*Op) bool {
	if f.toLocal(ctx, store.Peek, ops) != nil || !anyRejects(ops) {
		return false
	}
	// A real Take applies the penalties of a rejection. But there may be room by now.
	if f.toLocal(ctx, store.Take, ops) == nil && anyRejects(ops) {
		return true
	}
	_ = f.toLocal(ctx, store.Adjust, refunds(ops)) // a failed refund only counts too much
	return false
}

func (f *failover) read(ctx context.Context, ops []*Op) error {
	return f.toStore(ctx, store.Peek, ops)
}

func (f *failover) adjust(ctx context.Context, ops []*Op) error {
	local, remote := partition(ops, func(op *Op) bool { return op.Status == Local })
	err := errors.Join(f.toStore(ctx, store.Adjust, remote), f.toLocal(ctx, store.Adjust, local))

	// After a failed extra charge the next request is counted locally, and should meet this debt.
	var debts []*Op
	for _, op := range remote {
		if op.Err != nil && op.Cost > 0 && op.OnFailure != "" {
			debts = append(debts, &Op{Op: op.Op, OnFailure: op.OnFailure})
		}
	}
	_ = f.toLocal(ctx, store.Adjust, f.moveToLocal(ctx, debts)) // err has the failure that matters
	return err
}

// release leaves the store's part to the backend in front, which knows how it holds units there.
func (f *failover) release(charge Charge, units int64) {
	f.countHeld(charge, -units)
}

// countHeld changes the local count of what this process holds. An outage starts from that.
func (f *failover) countHeld(charge Charge, delta int64) {
	charge.Rule = lease.InProcess(charge.Rule)
	_ = send(context.Background(), f.local, store.Adjust, []*Op{charge.Change(delta)}, Local) // counting slots in memory cannot fail
}

func (f *failover) reset(ctx context.Context, ops []*Op) error {
	err := f.toStore(ctx, store.Reset, ops)
	return errors.Join(err, send(ctx, f.local, store.Reset, ops, Local))
}

func (f *failover) close() error { return f.store.Close() }
