package redisstore

import (
	"context"
	"errors"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/store"
)

// A script that has timed out still runs when Redis gets to it. This file hands its
// reply on to the engine, which can then refund a charge that it did not expect.

// giveUp fails the ops of a request that has stopped waiting.
func (t ticket) giveUp(cause error, ops []store.Op) {
	changesCounts := t.verb == store.Take || t.verb == store.Adjust
	if !changesCounts || t.batch.NeverWritten() {
		guard.SetErr(ops, guard.NotRun(cause))
		return
	}
	sent := slices.Clone(ops) // the caller reuses its own
	for i := range ops {
		ops[i].Err = &store.Late{Cause: cause, Await: func(ctx context.Context) (int64, error) {
			return t.lateAnswer(ctx, slices.Clone(sent), i)
		}}
	}
}

// lateAnswer is Await for one of a request's ops.
func (t ticket) lateAnswer(ctx context.Context, ops []store.Op, i int) (stamp int64, err error) {
	if err := t.batch.AwaitLanding(ctx); err != nil {
		return 0, err
	}
	if !t.call.written {
		return 0, store.ErrNotRun
	}
	if err := t.call.read(t.first, ops); err != nil {
		return 0, err
	}
	if t.verb == store.Take && (rejects(ops) || !ops[i].Outcome.Allowed) {
		return 0, store.ErrNotRun
	}
	return ops[i].Outcome.Stamp, nil
}

// stillCharged returns the Err of an op of a Take that was charged at a stamp, and whose
// refund has failed.
func stillCharged(stamp int64, refundErr error) error {
	return &store.Late{Cause: refundErr, Await: func(ctx context.Context) (int64, error) {
		err := refundErr
		if late, ok := errors.AsType[*store.Late](err); ok {
			_, err = late.Await(ctx)
		}
		switch {
		case err == nil:
			return 0, store.ErrNotRun
		case store.MayHaveRun(err):
			return 0, err
		default:
			return stamp, nil
		}
	}}
}
