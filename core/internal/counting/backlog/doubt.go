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
			e.addRefund(stamp, cost)
		case store.MayHaveRun(err):
			e.doubt += cost
		}
	})
}

// adjustMayHaveRun keeps a part of a change from being applied twice. Without a reply, it errs
// in the client's favour: use is not sent again, and a refund is.
func (e *entry) adjustMayHaveRun(c *Change, sent int64, failure error) {
	e.whenKnown(failure, func(stamp int64, err error) {
		switch {
		case err == nil:
			e.delivered(c, sent, stamp)
		case store.MayHaveRun(err) && sent > 0:
			c.units -= sent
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

// refundDoubt turns doubt into a refund. It takes the answer to a Peek, as only that
// names the window.
func (e *entry) refundDoubt(doubt int64, answer *store.Op) {
	doubt = min(doubt, e.doubt) // there is none in an entry that has been dropped
	e.doubt -= doubt
	e.addRefund(answer.Outcome.Stamp, min(doubt, fallback.UsedAfter(answer)))
}
