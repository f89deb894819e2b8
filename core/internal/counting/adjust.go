package counting

import (
	"context"
	"errors"

	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file sends refunds, settlements and bans to the store. One that the store does not take
// is applied to the local copy, whatever onStoreFailure says. A change of use is also put in
// the backlog. A ban is not: it holds here, until the store answers again.

func (f *failover) adjust(ctx context.Context, ops []*Op) (err error) {
	if f.store.Closed() {
		return guard.ErrClosed
	}
	var direct []*Op
	for _, op := range ops {
		if f.goesToTheStore(op) {
			direct = append(direct, op)
		} else {
			err = errors.Join(err, f.adjustLocally(op, nil))
		}
	}
	if f.toStore(ctx, store.Adjust, direct) == nil {
		return err
	}
	for _, op := range direct {
		switch failure := op.Err; {
		case failure == nil:
		case isOutage(failure):
			err = errors.Join(err, f.adjustLocally(op, failure))
		default:
			err = errors.Join(err, failure)
		}
	}
	return err
}

// goesToTheStore reports false for an op that has to keep its place behind the counter's
// backlog. If its charge has been delivered from there, it gives the op the store's stamp.
func (f *failover) goesToTheStore(op *Op) bool {
	inStore := op.Status == Stored
	if op.change != nil {
		var stamp int64
		stamp, inStore = f.backlog.StampInStore(op.change)
		if inStore {
			op.Stamp = stamp
		}
	}
	return inStore && !f.inBacklog(op)
}

// adjustLocally applies an op to the local copy, and puts it in the backlog. failure is
// the store's error, or nil if the op was never sent.
func (f *failover) adjustLocally(op *Op, failure error) error {
	op.Status = Unasked
	if err := f.local.Adjust(&op.Op); err != nil {
		return err
	}
	op.Status = Local
	if op.countsUse() && op.Cost != 0 {
		op.change = f.backlog.Amend(&op.Op, op.change, failure)
	}
	return nil
}
