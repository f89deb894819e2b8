package counting

import (
	"context"
	"errors"
	"slices"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file decides a Take or a Peek of which some ops have failed. A
// store may fail only in part, so a Take can end up with some ops in the store and some
// in the local copy. Where one part then rejects it, undo gives the other back.

// askDuringOutage asks the store again for the ops that have not failed, until it has
// answered all that are left to it.
func (f *failover) askDuringOutage(ctx context.Context, verb store.Verb, ops []*Op, failure error) error {
	var local []*Op
	remote := ops
	for failure != nil {
		if !isOutage(failure) {
			return failure
		}
		failBansWithTheirCounters(remote)
		var failed []*Op
		failed, remote = partition(remote, hasFailed)
		if slices.ContainsFunc(failed, f.denies) {
			giveUp(ops, Unavailable)
			return nil
		}
		local = append(local, f.moveToLocal(ctx, failed)...)

		// The store must not be charged for a request that the local copy is going to reject.
		if verb == store.Take && len(remote) > 0 && f.rejectsLocally(ctx, local) {
			if err := f.countLocally(ctx, verb, local); err != nil { // for its penalties
				return err
			}
			if anyRejects(local) { // there may be room by now
				verb = store.Peek
			}
			local = nil // they have their answers
		}
		failure = f.askStore(ctx, verb, remote)
	}

	if anyRejects(remote) {
		verb = store.Peek
	}
	return f.countLocally(ctx, verb, local)
}

// failBansWithTheirCounters keeps a local count, which may be stale, from starting a ban in the store.
func failBansWithTheirCounters(ops []*Op) {
	for _, op := range ops {
		if op.BanOf != nil && op.Err == nil {
			op.Err = op.BanOf.Err
		}
	}
}

func isOutage(failure error) bool {
	return !errors.Is(failure, store.ErrBug) && !errors.Is(failure, guard.ErrClosed)
}

func (f *failover) toLocal(ctx context.Context, verb store.Verb, ops []*Op) error {
	f.local.ReportEvictions()
	return send(ctx, f.local, verb, ops, Local)
}

// failureMode is an op's OnFailure, unless a client may have caused the failure:
// that never lets a request through uncounted.
func (f *failover) failureMode(op *Op) api.FailureMode {
	crowdedOut := errors.Is(op.Err, store.ErrBusy) || f.store.Starved(&op.Op)
	switch {
	case errors.Is(op.Err, store.ErrFull):
		return api.FailLocal
	case crowdedOut && op.OnFailure == api.FailAllow:
		return api.FailLocal
	default:
		return op.OnFailure
	}
}

func (f *failover) denies(op *Op) bool { return f.failureMode(op) == api.FailDeny && !op.Shadow }

// moveToLocal returns the failed ops that are to be counted locally. The others pass.
func (f *failover) moveToLocal(ctx context.Context, failed []*Op) []*Op {
	local, waived := partition(failed, func(op *Op) bool { return f.failureMode(op) == api.FailLocal })
	giveUp(waived, FailedOpen)

	// A store that is full can still be read, which brings the local copy up to date.
	readable, _ := partition(local, func(op *Op) bool { return errors.Is(op.Err, store.ErrFull) && !f.inBacklog(op.limiting()) })
	_ = f.toStore(ctx, store.Peek, readable) // if not, the last answer has to do

	for _, op := range local {
		op.Rule = lease.InProcess(op.Rule)
	}
	return local
}

// rejectsLocally reports whether the local copy rejects a Take. It charges nothing.
func (f *failover) rejectsLocally(ctx context.Context, ops []*Op) bool {
	return f.toLocal(ctx, store.Peek, ops) == nil && anyRejects(ops)
}

// countLocally asks the local copy, and puts what that charges in the backlog.
func (f *failover) countLocally(ctx context.Context, verb store.Verb, ops []*Op) error {
	if err := f.toLocal(ctx, verb, ops); err != nil || verb != store.Take {
		return err
	}
	noteCharges(ops)
	for _, op := range ops {
		if op.charged() && op.countsUse() {
			op.change = f.backlog.Count(&op.Op)
		}
	}
	return nil
}
