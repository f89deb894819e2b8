package lease

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
	"github.com/ratelimit/ratelimit/core/internal/counting/sender"
	"github.com/ratelimit/ratelimit/core/store"
)

// Options are what a Table works with.
type Options struct {
	Clock  clockwork.Clock
	Store  *guard.Store
	Sender *sender.Sender
	// InBacklog reports whether the store is behind on the counter with this hash.
	InBacklog func(hash uint64) bool
	// Freed is told the hash of a limit that may have room again.
	Freed func(hash uint64)
}

// Table knows what this process holds in a shared store, and has the sender keep the
// store's records in step with that. It is safe for concurrent use.
//
// Changes are sent as differences, so their order among the Takes under way does not
// matter. But after a call with an unknown outcome, nobody can tell what the record
// has. The counter then abandons it: it takes a new holder's number, and writes all
// that it holds under that. The old record is deleted, or expires.
type Table struct {
	Options

	// mu guards the rest, and all that is in the counters.
	mu       sync.Mutex
	counters map[uint64]*counter
	// holder is the one that counters get from now on.
	holder int64
	// renewFrom is no later than any counter's renewAt.
	renewFrom time.Time
	renewing  bool
	closed    bool
	stop      chan struct{}
	work      sync.WaitGroup
}

// Hold is one request's units, from before its Take until it frees them.
type Hold struct {
	// Overstated says that the store had yet to learn of something that this process had freed.
	Overstated bool

	counter      *counter
	holder, cost int64
	// storedBefore is what the holder's record should have had before the Take.
	storedBefore int64
}

// Result is what became of a hold's Take.
type Result struct {
	// Held says that the request has its units.
	Held bool
	// Recorded says that the store has added them. Its record then had Units.
	Recorded bool
	Units    int64
	// Failure is the store's, or nil.
	Failure error
}

// NewTable returns an empty table, which runs no goroutine until something is held.
func NewTable(o Options) *Table {
	return &Table{
		Options:  o,
		counters: map[uint64]*counter{},
		holder:   1 + rand.Int64N(1<<52),
		stop:     make(chan struct{}),
	}
}

// Begin readies an op for a shared store. limit is the hash of the counter that the units
// count against: for open charges that is not the op's own. End has to follow.
func (t *Table) Begin(op *store.Op, limit uint64) *Hold {
	hash := keyhash.Of(op.Counter, op.Key)
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.counters[hash]
	if c == nil {
		c = &counter{table: t, hash: hash, limit: limit, holder: t.holder}
		c.Urgent = true
		c.op = store.Op{Counter: op.Counter, Key: slices.Clone(op.Key), Policy: op.Policy}
		t.counters[hash] = c
	}
	op.Rule = Shared(op.Rule, c.holder)
	c.op.Rule = op.Rule
	c.asking++
	c.takes.underWay += op.Cost
	c.takes.ever += op.Cost
	return &Hold{Overstated: c.overstated(), counter: c, holder: c.holder, cost: op.Cost, storedBefore: c.stored}
}

// End notes what became of the Take.
func (h *Hold) End(r Result) {
	c := h.counter
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	c.asking--
	c.takes.underWay -= h.cost
	if r.Held && !c.table.closed {
		c.hold(h.cost)
	}
	switch {
	case store.MayHaveRun(r.Failure):
		c.distrust(h.holder, r.Failure)
	case !r.Recorded:
	case h.holder != c.holder: // the record that it went to has been abandoned since
		c.deleteRecord(h.holder)
	default:
		c.stored += h.cost
		if r.Units < h.storedBefore+h.cost { // a renewal will show whether the store has lost some
			c.due = true
		}
	}
	c.requeue()
}

// Free gives back what End said that the request holds. It does not wait for the store.
func (h *Hold) Free() {
	c := h.counter
	t := c.table
	if !t.Store.Healthy() { // those who wait go by the local count, which is lower already
		defer t.Freed(c.limit)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	c.held = max(c.held-h.cost, 0) // Close may have freed it
	c.requeue()
}

// Unsent reports whether this process holds more under a counter than the store has been told.
func (t *Table) Unsent(counter uint64, key []byte) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.counters[keyhash.Of(counter, key)]
	return c != nil && c.understated()
}

// SendHeld tells the store now of all that this process holds under the counters with these hashes.
func (t *Table) SendHeld(hashes []uint64) {
	t.sendNow(hashes, (*counter).understated, t.Sender.Patience())
}

// SendFreed tells the store now of all that this process has freed there.
func (t *Table) SendFreed(hashes []uint64) {
	t.sendNow(hashes, (*counter).overstated, t.Store.Timeout())
}

func (t *Table) sendNow(hashes []uint64, needed func(*counter) bool, patience time.Duration) {
	if len(hashes) == 0 {
		return
	}
	var jobs []sender.Job
	t.mu.Lock()
	for _, hash := range hashes {
		if c := t.counters[hash]; c != nil && needed(c) && !slices.Contains(jobs, sender.Job(c)) {
			jobs = append(jobs, c)
		}
	}
	t.mu.Unlock()
	if len(jobs) > 0 {
		// The change under way, the one that has gathered behind it, and an abandoned record.
		const steps = 3
		t.Sender.Deliver(jobs, steps, patience)
	}
}

// Close has the sender free all slots. Open charges are left to lapse: their requests can
// no longer be refunded, and must not get their clients banned.
func (t *Table) Close() {
	t.mu.Lock()
	t.closed = true
	close(t.stop)
	for _, c := range t.counters {
		if c.countsSlots() {
			c.held = 0
			c.requeue()
		}
	}
	t.mu.Unlock()
	t.work.Wait()
}
