package counting

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/backlog"
	"github.com/ratelimit/ratelimit/core/internal/counting/breaker"
	"github.com/ratelimit/ratelimit/core/internal/counting/fallback"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/counting/sender"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/store"
)

// failover is the backend that calls a shared store, and the only one that knows
// whether that is up.
//
// It keeps a local copy of each answer. When an op fails, its OnFailure says what
// happens: it is counted in that copy, passes, or fails its request (outage.go). What the
// store has missed goes to the backlog, and a counter's backlog is delivered before the
// store is asked about it again. What this process holds is always counted here too (held.go).
type failover struct {
	store   *guard.Store
	local   *fallback.Counters
	sender  *sender.Sender
	backlog *backlog.Backlog
	log     *logbook.Log

	pendingClaims atomic.Int64
}

func newFailover(guarded *guard.Store, o Options) *failover {
	s := sender.New(guarded)
	local := fallback.New(o.Env, o.Log)
	return &failover{store: guarded, local: local, sender: s, backlog: backlog.New(s, local, o.Log, o.Freed), log: o.Log}
}

// toStore makes one call, and keeps its answers for an outage.
func (f *failover) toStore(ctx context.Context, verb store.Verb, ops []*Op) error {
	if ctx.Done() != nil {
		ctx = context.WithoutCancel(ctx) // or a client could escape by hanging up
	}
	failure := send(ctx, f.store, verb, ops, Stored)
	if failure != nil {
		f.sender.Watch()
	}
	if verb != store.Reset {
		f.remember(verb, ops)
	}
	return failure
}

// remember leaves out what requests hold: other servers' slots would never be freed here.
func (f *failover) remember(verb store.Verb, ops []*Op) {
	for _, op := range ops {
		if op.Status != Stored {
			continue
		}
		f.local.FollowClock(op.Now)
		if hash := op.Hash(); !op.Held && !f.backlog.Has(hash) && !f.hidesLocalBan(op) {
			f.local.Remember(verb, &op.Op, hash, othersOpenCharges(op, ops))
		}
	}
}

// hidesLocalBan reports whether an answer finds no ban in a store that could not have taken one.
func (f *failover) hidesLocalBan(op *Op) bool {
	if op.BanOf == nil || !op.Outcome.Allowed || f.store.Healthy() {
		return false
	}
	return f.store.ConditionOf(f.store.ShardOf(&op.Op)) != breaker.Up
}

// othersOpenCharges returns the units in an op's answer that other servers may still refund.
func othersOpenCharges(op *Op, call []*Op) int64 {
	if !op.mayHaveOpen {
		return 0
	}
	for _, other := range call {
		if other.openOf == op {
			return other.heldByOthers()
		}
	}
	return fallback.Unknown
}

// askStore is toStore for ops that will be decided elsewhere if it fails.
func (f *failover) askStore(ctx context.Context, verb store.Verb, ops []*Op) error {
	failure := f.toStore(ctx, verb, ops)
	if verb != store.Take {
		return failure
	}
	if failure == nil {
		noteCharges(ops)
		return nil
	}
	for _, op := range ops {
		if op.Held {
			op.failure = op.Err // leasing sees to that
		} else if op.countsUse() {
			f.backlog.TakeFailed(&op.Op)
		}
	}
	return failure
}

// deliverBacklog returns an error, and gives some ops their Err, if the store cannot be asked about all of them.
func (f *failover) deliverBacklog(ops []*Op) error {
	if f.backlog.Len() == 0 {
		return nil
	}
	behind := slices.IndexFunc(ops, f.inBacklog)
	if behind < 0 {
		return nil
	}
	for _, op := range ops {
		op.Status = Unasked
		op.Err = nil
	}
	// Most calls of an outage end here, at a shard that is paused.
	if failure := f.store.Revive(&ops[behind].Op); failure != nil {
		f.failShardOf(ops[behind], ops, failure)
		if !slices.ContainsFunc(ops, func(op *Op) bool { return op.Err == nil }) {
			return failure
		}
	}

	var asked []*store.Op
	for _, op := range ops {
		if op.Err == nil {
			asked = append(asked, &op.Op)
		}
	}
	f.backlog.Deliver(asked)

	first := slices.IndexFunc(ops, hasFailed)
	if first < 0 {
		return nil
	}
	failed := ops[first]
	if f.store.Down(&failed.Op) {
		f.failShardOf(failed, ops, failed.Err)
	}
	return failed.Err
}

// failShardOf fails all ops on one op's shard. That has kept the request waiting, and must not do so again.
func (f *failover) failShardOf(one *Op, ops []*Op, failure error) {
	one.Err = failure
	for _, op := range ops {
		if op.Err == nil && f.store.ShardOf(&op.Op) == f.store.ShardOf(&one.Op) {
			op.Err = failure
		}
	}
}

func (f *failover) inBacklog(op *Op) bool { return f.backlog.Has(op.Hash()) }

func (f *failover) ask(ctx context.Context, verb store.Verb, ops []*Op) error {
	for _, op := range ops {
		op.failure = nil
		op.change = nil
	}
	failure := f.deliverBacklog(ops)
	if failure == nil {
		failure = f.askStore(ctx, verb, ops)
	}
	if failure != nil {
		failure = f.askDuringOutage(ctx, verb, ops, failure)
	}
	for _, op := range ops {
		if op.Held && op.Status == Stored && op.admits() {
			f.applyOwnCount(ctx, op)
		}
	}
	return failure
}

func (f *failover) read(ctx context.Context, ops []*Op) error {
	failure := f.deliverBacklog(ops)
	if failure != nil && !errors.Is(failure, store.ErrFull) { // a full store can still be read
		return failure
	}
	for _, op := range ops {
		op.mayHaveOpen = op.Refundable // an operator does not ask for the open charges
	}
	return f.toStore(ctx, store.Peek, ops)
}

// reset clears the local counts even if the store fails. The backlog then lowers the
// store's counts later, by what the local ones had.
func (f *failover) reset(ctx context.Context, ops []*Op) error {
	_ = f.deliverBacklog(ops) // so that none is on its way; what stays is forgotten below
	failure := f.toStore(ctx, store.Reset, ops)
	for _, op := range ops {
		var stillStored int64
		if op.Err != nil && op.countsUse() {
			stillStored = f.local.Used(op.Op)
		}
		f.backlog.Forget(&op.Op, stillStored)
	}
	return errors.Join(failure, send(ctx, f.local, store.Reset, ops, Local))
}

func (f *failover) close(deadline time.Time) error {
	f.sender.Drain(deadline)
	f.sender.Stop()
	if lost := f.backlog.Len(); lost > 0 {
		f.log.Warn("ratelimit: the engine is closing before the store has learned all that was counted in an outage; that is lost", slog.Int("counters", lost))
	}
	defer f.sender.Wait()
	return f.store.Close()
}
