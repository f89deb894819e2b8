// Package counting takes, adjusts and releases counters. It knows nothing of policies
// or requests, and its callers know nothing of the store, or of whether that is up.
//
// In memory, counting is the store itself. In front of a shared store stand four
// backends, each of which does one job and hands on to the next:
//
//	prefetching  answers a busy key from units that were charged in advance
//	migration    carries over what the first release counted under other names
//	leasing      keeps what this process holds in step with the store
//	failover     calls the store, and follows onStoreFailure where that fails
//
// What the store misses in an outage waits in package backlog. Package sender delivers
// that, and renews and frees the leases. Every call to a store goes through package
// guard, which follows its health.
package counting

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/ban"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/internal/counting/lowered"
	"github.com/ratelimit/ratelimit/core/internal/counting/notice"
	"github.com/ratelimit/ratelimit/core/internal/counting/sender"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/internal/support/memo"
	"github.com/ratelimit/ratelimit/core/store"
)

// backend is one way of counting. Counters says what each method does.
type backend interface {
	// ask is Take or Peek. It returns only a bug, or that the store is closed.
	ask(ctx context.Context, verb store.Verb, ops []*Op) error
	read(ctx context.Context, ops []*Op) error
	adjust(ctx context.Context, ops []*Op) error
	release(charge Charge, units int64)
	reset(ctx context.Context, ops []*Op) error
	claim(ctx context.Context, claims []*notice.Claim)
	// close delivers what it can until the deadline.
	close(deadline time.Time) error
}

// Algorithms are those of the counters that the engine keeps beside the policies' own.
var Algorithms = []*algorithm.Algorithm{lease.Holders, ban.Algorithm, ban.Pause, notice.Algorithm, lowered.Algorithm}

// closeWithin is how long Close goes on delivering to a store that answers.
const closeWithin = 5 * time.Second

// Options are what Open needs beside the store.
type Options struct {
	Env      store.Env
	Clock    clockwork.Clock
	Log      *logbook.Log
	Observer guard.Observer
	// Freed is told the hash of a counter whose units have come back.
	Freed func(hash uint64)
}

// Switched is for a test's memory store that can be made to fail.
type Switched interface {
	// Unswitched returns the same counters without the switch.
	Unswitched() store.Counters
}

// Counters is one engine's counters. It is safe for concurrent use.
type Counters struct {
	// Store is for what has no part in a decision: health, Ping and the overrides' log.
	Store *guard.Store
	// InProcess says that no other process sees the counters.
	InProcess bool

	backend backend
	// memory is backend again, if that is the memory store.
	memory *memory
	// shared is the backend that calls the store, if other processes see that.
	shared *failover
	// holds says that the store can count what requests hold.
	holds     bool
	openRules memo.Map[int64, *algorithm.Rule]
	freed     func(hash uint64)
	log       *logbook.Log

	closing atomic.Bool
	// asking is read-locked by each Take and Peek on a shared store, for Close to wait for.
	asking sync.RWMutex
	close  func() error
}

// Open opens a store. This is the one place that asks what kind of store it is.
func Open(s store.Store, o Options) (*Counters, error) {
	o.Env.Algorithms = slices.Concat(o.Env.Algorithms, Algorithms)
	opened, err := s.Open(o.Env)
	if err != nil {
		return nil, err
	}
	guarded := guard.New(opened, o.Env.Now, o.Log, o.Observer)
	c := &Counters{Store: guarded, holds: s.Check(lease.Holders) == nil, freed: o.Freed, log: o.Log}

	switch opened := opened.(type) {
	case memoryStore:
		c.InProcess = true
		c.memory = &memory{store: guarded, shortcut: opened, now: o.Env.Now, freed: o.Freed}
		c.backend = c.memory
	case Switched:
		c.InProcess = true
		guarded.WatchShared(algorithm.FixedWindow)
		c.backend = newSwitched(newFailover(guarded, sender.NewOnDemand(guarded), o), opened, o)
	default:
		guarded.WatchShared(firstAccepted(s, o.Env.Algorithms))
		c.shared = newFailover(guarded, sender.New(guarded), o)
		if s.Check(lowered.Algorithm) == nil {
			c.shared.backlog.Marks = lowered.NewMarks()
		}
		c.backend = newLeasing(c.shared, o)
		c.backend = newMigration(c.backend, c.shared, s.Check(algorithm.ElasticWindow) == nil)
		c.backend = newPrefetching(c.backend, c.shared, o)
	}
	c.close = sync.OnceValue(c.closeOnce)
	return c, nil
}

// firstAccepted returns an algorithm that a store can run.
func firstAccepted(s store.Store, algorithms []*algorithm.Algorithm) *algorithm.Algorithm {
	i := slices.IndexFunc(algorithms, func(a *algorithm.Algorithm) bool { return s.Check(a) == nil })
	return algorithms[max(i, 0)]
}

// Take charges all the ops, or none if one that is not a shadow rejects. An error is
// a bug; an outage shows in each op's Status.
func (c *Counters) Take(ctx context.Context, ops []*Op) error { return c.ask(ctx, store.Take, ops) }

// Peek answers as Take would, and changes nothing.
func (c *Counters) Peek(ctx context.Context, ops []*Op) error { return c.ask(ctx, store.Peek, ops) }

func (c *Counters) ask(ctx context.Context, verb store.Verb, ops []*Op) error {
	if len(ops) == 0 {
		return nil
	}
	err := c.askUnlessClosing(ctx, verb, ops)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, guard.ErrClosed):
		giveUp(ops, Unavailable)
		return nil
	case slices.ContainsFunc(ops, isShadow):
		// A shadow must not fail a request. A bug changes no counter, so asking
		// again without the shadows shows whether one of them was to blame.
		c.log.Seldom(slog.LevelError, "", "a stage with a shadow policy failed", slog.Any("error", err))
		shadows, others := partition(ops, isShadow)
		giveUp(shadows, FailedOpen)
		return c.ask(ctx, verb, others)
	default:
		return fmt.Errorf("ratelimit: %w", err)
	}
}

func (c *Counters) askUnlessClosing(ctx context.Context, verb store.Verb, ops []*Op) error {
	if c.Closed() {
		return guard.ErrClosed
	}
	if c.shared != nil {
		if !c.asking.TryRLock() {
			return guard.ErrClosed
		}
		defer c.asking.RUnlock()
	}
	return c.backend.ask(ctx, verb, ops)
}

// Read is Peek for an operator. It asks the store itself, and so fails in an outage.
func (c *Counters) Read(ctx context.Context, ops []*Op) error { return c.backend.read(ctx, ops) }

// Adjust applies ops that Charge.Change has made, where each charge was counted.
// What the store does not take goes to the backlog, and has the status Local. An error
// is a bug, or that the store is closed.
func (c *Counters) Adjust(ctx context.Context, ops []*Op) error {
	err := c.backend.adjust(ctx, ops)
	for _, op := range ops {
		if op.Cost < 0 {
			c.freed(op.Hash())
		}
	}
	return err
}

// Release frees the units of a held op. It does not wait for a shared store.
func (c *Counters) Release(charge Charge, units int64) {
	c.backend.release(charge, units)
}

// Reset forgets counters. It clears the local ones even if the store is down.
func (c *Counters) Reset(ctx context.Context, ops []*Op) (err error) {
	for some := range slices.Chunk(ops, store.MaxOps) {
		err = errors.Join(err, c.backend.reset(ctx, some))
	}
	for _, op := range ops {
		c.freed(op.Hash())
	}
	return err
}

// Backlog returns the number of counters on which a shared store is behind this process.
func (c *Counters) Backlog() int {
	if c.shared == nil {
		return 0
	}
	return c.shared.backlog.Len()
}

// WatchStore has a shared store probed for as long as it is down or full. It is for
// trouble that no call of the counters' has met.
func (c *Counters) WatchStore() {
	if c.shared != nil {
		c.shared.sender.Watch()
	}
}

// Closed reports whether Close has been called.
func (c *Counters) Closed() bool { return c.closing.Load() }

// Close refuses new requests, and waits for those that are being decided. It then gives
// back what this process holds, delivers the backlog, and closes the store.
func (c *Counters) Close() error { return c.close() }

func (c *Counters) closeOnce() error {
	deadline := time.Now().Add(closeWithin)
	c.closing.Store(true)
	decided := make(chan struct{})
	go func() {
		c.asking.Lock() // for good
		close(decided)
	}()
	select {
	case <-decided:
	case <-time.After(time.Until(deadline)):
	}
	return c.backend.close(deadline)
}
