package backlog

import (
	"errors"

	"github.com/ratelimit/ratelimit/core/internal/counting/fallback"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file accounts for the calls that have failed, but may have run.

// takeMayHaveRun refunds a Take if it turns out to have been charged.
func (e *entry) takeMayHaveRun(cost int64, failure error) {
	e.whenKnown(failure, func(stamp int64, err error) {
		switch {
		case err == nil:
			e.refundUnannounced(stamp, cost)
		case store.MayHaveRun(err):
			e.doubt += cost
		}
	})
}

// adjustMayHaveRun keeps a part of a change from being applied twice.
func (e *entry) adjustMayHaveRun(c *Change, sent int64, failure error) {
	if !canUndo(e.rule) {
		return
	}
	e.whenKnown(failure, func(stamp int64, err error) {
		switch {
		case err == nil:
			e.delivered(c, sent, stamp)
		case !store.MayHaveRun(err):
		case sent > 0: // it is sent again, and the store may then have it twice
			e.doubt += sent
		default: // it is not sent again, and the store may still have the units
			c.units -= sent
			e.doubt -= sent
		}
	})
}

// whenKnown calls account, under the lock, with what store.Late.Await says of a failed
// op. For a failure without a late reply that is at once.
func (e *entry) whenKnown(failure error, account func(stamp int64, err error)) {
	late, ok := errors.AsType[*store.Late](failure)
	if !ok {
		account(0, failure)
		return
	}
	b := e.backlog
	e.awaited++
	b.sender.Await(late, func(stamp int64, err error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		e.awaited--
		if b.entries[e.hash] == e {
			account(stamp, err)
			e.requeue()
		}
	})
}

// resolveDoubt turns the doubt into a refund, by the store's answer to a Peek.
//
// What the store will have beyond the local count is either the doubtful units or other
// servers' use. Taking it for the first is exact on one server, and on several errs in
// the client's favour. The rest of the doubt was never charged, unless the local count
// was too high. Refunding it in any case would let a flood earn a fresh quota.
func (e *entry) resolveDoubt(answer *store.Op) {
	stored, stamp := fallback.UsedAfter(answer), answer.Outcome.Stamp
	local, localStamp := e.backlog.local.Used(e.op(0))
	beyondLocal := stored + e.units() - local
	if stampsItsWindow(e.rule) && localStamp != stamp {
		beyondLocal = stored // the local count is of another window
	}
	resolved := min(e.doubtRead, e.doubt) // there is none in an entry that has been dropped
	e.doubt -= resolved

	mayBeCharged := min(resolved, stored)
	excess := max(min(mayBeCharged, beyondLocal), 0)
	if excess > 0 {
		e.refundUnannounced(stamp, excess)
	}
	if rest := mayBeCharged - excess; rest > 0 {
		e.ifStale(e.op(0), func() { e.refundUnannounced(stamp, rest) })
	}
}
