package counting

import (
	"context"
	"errors"

	"github.com/ratelimit/ratelimit/core/internal/counting/ban"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file sends refunds, settlements and bans to the store. One that the store does not
// take is applied to the local copy and put in the backlog, whatever onStoreFailure says.

func (f *failover) adjust(ctx context.Context, ops []*Op) (err error) {
	if f.store.Closed() {
		return guard.ErrClosed
	}
	var direct, marks []*Op
	for _, op := range ops {
		if f.goesToTheStore(op) {
			direct = append(direct, op)
			if op.lowersUnannounced() {
				marks = f.appendMark(marks, op)
			}
		} else {
			err = errors.Join(err, f.adjustLocally(op, nil))
		}
	}
	if f.toStore(ctx, store.Adjust, append(marks, direct...)) == nil {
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

// appendMark appends the op that tells other servers that a counter has been lowered.
func (f *failover) appendMark(marks []*Op, op *Op) []*Op {
	if f.backlog.Marks == nil || !op.countsUse() {
		return marks
	}
	return append(marks, &Op{Op: f.backlog.Marks.Of(&op.Op)})
}

// goesToTheStore reports false for an op that has to keep its place behind the counter's
// backlog. If its charge has been delivered from there, it gives the op the store's stamp.
func (f *failover) goesToTheStore(op *Op) bool {
	inStore := op.Status == Stored
	if op.change != nil {
		var stamp int64
		stamp, inStore = f.backlog.StampInStore(op.change)
		if inStore {
			op.localStamp = op.Stamp
			op.Stamp = stamp
		}
	}
	return inStore && !f.inBacklog(op)
}

// adjustLocally applies an op to the local copy, and puts it in the backlog. failure is
// the store's error, or nil if the op was never sent.
func (f *failover) adjustLocally(op *Op, failure error) error {
	op.Status = Unasked
	return f.backlog.InOneStep(func() error {
		if err := f.local.Adjust(&op.Op, op.localStamp); err != nil {
			return err
		}
		op.Status = Local
		startsNoBan := ban.Is(op.Rule) && !op.Outcome.Write
		if op.Cost == 0 || startsNoBan {
			return nil
		}
		if op.lowersUnannounced() {
			f.backlog.Mark(&op.Op)
		}
		if op.Breach != nil && op.Breach.Status == Local {
			f.backlog.BanRestsOn(&op.Op, op.Breach.Op, op.Breach.Hash())
		}
		op.change = f.backlog.Amend(&op.Op, op.change, failure)
		return nil
	})
}
