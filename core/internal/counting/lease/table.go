package lease

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
	"github.com/ratelimit/ratelimit/core/store"
)

const (
	// A record is renewed at a third of its length, so two renewals may fail.
	renewalsPerLease = 3
	// renewalSize keeps one call from holding the store up.
	renewalSize = 500
	lookEvery   = 100 * time.Millisecond
	// everything is more than any record holds.
	everything = 1 << 52
)

// Table knows what this process holds in a shared store, and keeps the store's
// records in step with that in the background. It is safe for concurrent use.
//
// Changes are sent as differences, so their order among the Takes under way does not
// matter. But after a call with an unknown outcome, nobody can tell what the record
// has. The counter then abandons it: it takes a new holder's number, and writes all
// that it holds under that. The old record is deleted, or expires.
type Table struct {
	clock clockwork.Clock
	// adjust applies ops to the store, and sets Err on those that fail.
	adjust func([]store.Op)
	freed  func(hash uint64)

	mu       sync.Mutex
	counters map[uint64]*counter
	// holder is the one that counters get from now on.
	holder   int64
	renewing bool
	stop     chan struct{}
	work     sync.WaitGroup
}

// counter is this process's part in one of the store's.
type counter struct {
	hash uint64
	op   store.Op
	// waitedFor is what freed is called with.
	waitedFor uint64

	holder int64
	// held is the truth, and stored what the holder's record has been told.
	held, stored int64
	// asking is the units of Takes under way, and asked those of all Takes so far.
	asking, asked int64

	// abandoned is an earlier holder whose record has yet to be deleted, or zero.
	abandoned int64
	// abandonedHasUnits says that deleting it is worth more than one try.
	abandonedHasUnits bool

	renewAt time.Time
	// sending is closed when the change under way has been answered. It is nil without one.
	sending chan struct{}
}

// Claim is one request's units, from before its Take until it frees them.
type Claim struct {
	// Overstated says that the store had yet to learn of something that this process had freed.
	Overstated bool

	table        *Table
	counter      *counter
	holder, cost int64
}

// Record says whether the store's record is as a Take's answer says.
type Record bool

// What can be said of a record.
const (
	Known   Record = true
	Unknown Record = false
)

// NewTable returns an empty table, which runs no goroutine until something is held.
func NewTable(clock clockwork.Clock, adjust func([]store.Op), freed func(hash uint64)) *Table {
	return &Table{
		clock:    clock,
		adjust:   adjust,
		freed:    freed,
		counters: map[uint64]*counter{},
		holder:   1 + rand.Int64N(1<<52),
		stop:     make(chan struct{}),
	}
}

// Begin readies an op for a shared store. End has to follow.
func (t *Table) Begin(op *store.Op) *Claim {
	hash := keyhash.Of(op.Counter, op.Key)
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.counters[hash]
	if c == nil {
		c = &counter{hash: hash, holder: t.holder}
		c.op = store.Op{Counter: op.Counter, Key: slices.Clone(op.Key), Policy: op.Policy}
		t.counters[hash] = c
	}
	op.Rule = Shared(op.Rule, c.holder)
	c.op.Rule = op.Rule
	c.asking += op.Cost
	c.asked += op.Cost
	return &Claim{Overstated: c.overstated(), table: t, counter: c, holder: c.holder, cost: op.Cost}
}

// End notes whether the request holds its units.
func (cl *Claim) End(held bool, record Record) {
	t, c := cl.table, cl.counter
	t.mu.Lock()
	defer t.mu.Unlock()
	c.asking -= cl.cost
	if held {
		if c.held == 0 {
			c.renewAt = t.nextRenewal(c)
		}
		c.held += cl.cost
	}
	switch {
	case cl.holder != c.holder: // the record that it went to has been abandoned since
	case record == Unknown:
		t.abandon(c)
	case held:
		c.stored += cl.cost
	}
	if !t.dropIfIdle(c) && !t.renewing && !t.closed() {
		t.renewing = true
		t.work.Go(t.renew)
	}
}

// Free gives back what End said that the request holds. It does not wait for the
// store. Once that knows, the table's freed is called with waitedFor.
func (cl *Claim) Free(waitedFor uint64) {
	t, c := cl.table, cl.counter
	t.mu.Lock()
	defer t.mu.Unlock()
	c.held -= cl.cost
	c.waitedFor = waitedFor
	t.startSending(c)
}

func (t *Table) startSending(c *counter) {
	if c.sending == nil && !t.closed() {
		c.sending = make(chan struct{})
		t.work.Go(func() { t.send([]*counter{c}) })
	}
}

// AwaitFreed waits until the store knows of what this process has freed under an
// op's counter.
func (t *Table) AwaitFreed(op *store.Op) {
	for range 3 { // the change under way, the one that has gathered behind it, and an abandoned record
		t.mu.Lock()
		var sending chan struct{}
		if c := t.counters[keyhash.Of(op.Counter, op.Key)]; c != nil && c.overstated() {
			t.startSending(c)
			sending = c.sending
		}
		t.mu.Unlock()
		if sending == nil {
			break
		}
		<-sending
	}
}

// Close frees all that is held, as far as the store answers.
func (t *Table) Close() {
	t.mu.Lock()
	if !t.closed() {
		close(t.stop)
	}
	t.mu.Unlock()
	t.work.Wait()

	var ops []store.Op
	t.mu.Lock()
	for _, c := range t.counters {
		ops = append(ops, c.change(c.holder, -everything))
	}
	clear(t.counters)
	t.mu.Unlock()
	for some := range slices.Chunk(ops, renewalSize) {
		t.adjust(some)
	}
}

func (t *Table) closed() bool {
	select {
	case <-t.stop:
		return true
	default:
		return false
	}
}

func (t *Table) nextRenewal(c *counter) time.Time {
	return t.clock.Now().Add(clock.Duration(c.op.Rule.Interval) / renewalsPerLease)
}

// abandon moves a counter to a new holder, whose record is written soon.
func (t *Table) abandon(c *counter) {
	if c.abandoned == 0 || c.stored > 0 {
		c.abandoned = c.holder
		c.abandonedHasUnits = c.stored > 0
	}
	t.holder++
	c.holder = t.holder
	c.stored = 0
	// An earlier time stands, or failing requests could put it off for good.
	soon := t.clock.Now().Add(lookEvery)
	if c.renewAt.After(soon) || c.sending != nil {
		c.renewAt = soon
	}
}

func (t *Table) dropIfIdle(c *counter) bool {
	idle := !c.hasRecord() && c.asking == 0 && c.sending == nil
	if idle && t.counters[c.hash] == c {
		delete(t.counters, c.hash)
	}
	return idle
}

// hasRecord reports whether the store has something of this process's, or should have.
func (c *counter) hasRecord() bool { return c.held != 0 || c.stored != 0 || c.abandoned != 0 }

// overstated reports whether the store may have more than is held.
func (c *counter) overstated() bool { return c.stored > c.held || c.abandoned != 0 }

func (c *counter) change(holder, delta int64) store.Op {
	op := c.op
	op.Rule = Shared(op.Rule, holder)
	op.Cost = delta
	return op
}
