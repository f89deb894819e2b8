// Package backlog keeps what an outage has hidden from the store, until that has it too.
//
// Each counter that the store is behind on has one entry, which holds:
//
//   - Use that was counted locally. It is sent as a backdated Adjust, so that it ends when
//     it would have (see algorithm.Rule.UsedUntil).
//   - Refunds that were not delivered.
//   - Calls that have timed out. Nothing is sent until their late replies show what they did.
//   - Doubt: the units that the store may have too many, as a reply never came. They are
//     refunded, which errs in the client's favour by at most the calls that were in flight.
//
// The local copy always has this process's own count, backlog included. For as long as
// a counter has an entry, no answer of the store's may replace that.
package backlog

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/internal/counting/fallback"
	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
	"github.com/ratelimit/ratelimit/core/internal/counting/sender"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/store"
)

// maxSteps bounds the calls that one request makes for the backlog. Few entries need more than two.
const maxSteps = 32

// errBehind fails an op whose counter has use that cannot be delivered yet.
var errBehind = fmt.Errorf("%w: it has yet to learn what was counted in an outage", store.ErrBusy)

// Backlog is one engine's. It is safe for concurrent use.
type Backlog struct {
	// OpenChargesUnsent reports whether this process has open charges on a counter that the
	// store does not know of. It may be replaced before the backlog's first use.
	OpenChargesUnsent func(counter uint64, key []byte) bool

	sender *sender.Sender
	local  *fallback.Counters
	log    *logbook.Log
	// freed is told the hash of a counter whose refund the store has taken.
	freed func(hash uint64)

	// size is len(entries). It spares requests the lock while there are none.
	size atomic.Int64
	// mu guards entries, and all that is in them.
	mu      sync.Mutex
	entries map[uint64]*entry
}

// New returns an empty backlog.
func New(s *sender.Sender, local *fallback.Counters, log *logbook.Log, freed func(hash uint64)) *Backlog {
	never := func(uint64, []byte) bool { return false }
	return &Backlog{OpenChargesUnsent: never, sender: s, local: local, log: log, freed: freed}
}

// Len returns the number of counters that the store is behind on.
func (b *Backlog) Len() int { return int(b.size.Load()) }

// Has reports whether the store is behind on the counter with this hash.
func (b *Backlog) Has(hash uint64) bool {
	if b.Len() == 0 {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.entries[hash] != nil
}

// Deliver sends the entries of the ops' counters now. It gives an Err to each op that the
// store must not decide, as it still lacks use.
func (b *Backlog) Deliver(ops []*store.Op) {
	entries := make([]*entry, len(ops))
	jobs := make([]sender.Job, len(ops))
	b.mu.Lock()
	for i, op := range ops {
		if e := b.entries[keyhash.Of(op.Counter, op.Key)]; e != nil {
			entries[i] = e
			jobs[i] = e
		}
	}
	b.mu.Unlock()

	failures := b.sender.Deliver(jobs, maxSteps, b.sender.Patience())

	b.mu.Lock()
	defer b.mu.Unlock()
	for i, e := range entries {
		switch err := failures[i]; {
		case e == nil:
		case errors.Is(err, store.ErrBug): // the entry has been dropped
		case err != nil:
			ops[i].Err = err
		case e.hasUse():
			ops[i].Err = errBehind
		}
	}
}

// Count notes a Take that the local copy has admitted.
func (b *Backlog) Count(op *store.Op) (c *Change) {
	b.edit(op, func(e *entry) { c = e.addUse(op) })
	return c
}

// Amend notes an Adjust that the local copy has taken in place of the store. earlier is
// the change that has its charge, or nil. failure is the store's, if that was asked.
// It returns the change that has the charge from now on.
func (b *Backlog) Amend(op *store.Op, earlier *Change, failure error) (next *Change) {
	next = earlier
	b.edit(op, func(e *entry) {
		c := e.amend(op, earlier)
		if c.isUse() {
			next = c
		}
		if store.MayHaveRun(failure) {
			e.adjustMayHaveRun(c, op.Cost, failure)
		}
	})
	return next
}

// TakeFailed is for a Take that has failed with op.Err. Its request is decided without the
// store, so whatever the store has charged all the same has to come back.
func (b *Backlog) TakeFailed(op *store.Op) {
	if store.MayHaveRun(op.Err) && op.Cost > 0 && canUndo(op.Rule) {
		b.edit(op, func(e *entry) { e.takeMayHaveRun(op.Cost, op.Err) })
	}
}

// Forget follows a Reset: the counter's use is not delivered any more. If the Reset has
// failed, known is what the local copy had, and the store is lowered by that much later.
func (b *Backlog) Forget(op *store.Op, known int64) {
	if known == 0 && !b.Has(keyhash.Of(op.Counter, op.Key)) {
		return
	}
	b.edit(op, func(e *entry) {
		e.drop((*Change).isUse)
		if canUndo(op.Rule) {
			e.doubt += known
		}
	})
}

// StampInStore returns the stamp for a later Adjust of a change's units, once the change has
// left the backlog. If it was dropped and not delivered, that is its local stamp.
func (b *Backlog) StampInStore(c *Change) (stamp int64, hasLeft bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return c.stampInStore(), !c.pending
}

// edit changes the entry of an op's counter, which it adds if need be.
func (b *Backlog) edit(op *store.Op, change func(*entry)) {
	hash := keyhash.Of(op.Counter, op.Key)
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.entries[hash]
	if e == nil {
		e = &entry{backlog: b, hash: hash, counter: op.Counter, key: string(op.Key), policy: op.Policy}
		b.add(e)
	}
	e.rule = op.Rule
	change(e)
	e.requeue()
}
