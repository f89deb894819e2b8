package redisstore

import (
	"context"
	"errors"

	"github.com/ratelimit/ratelimit/core/internal/storing/remote"
	"github.com/ratelimit/ratelimit/core/store"
)

// A script that has timed out still runs when Redis gets to it. This file hands its
// reply on to the engine, which can then refund a charge that it did not expect.

// giveUp fails the ops of a request that has stopped waiting.
func (t ticket) giveUp(cause error, ops []store.Op) {
	remote.GiveUp(t.batch, cause, t.verb, ops, func(ops []store.Op) error {
		if !t.call.written {
			return store.ErrNotRun
		}
		return t.call.read(t.first, ops)
	})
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
