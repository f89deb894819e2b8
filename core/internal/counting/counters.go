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
// A Take that has been charged in one place and fails in another is undone in undo.go.
// What the store misses in an outage waits in package backlog. Package sender delivers
// that, and renews and frees the leases. Every call to a store goes through package
// guard, which follows its health.
package counting

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/ban"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/internal/counting/notice"
	"github.com/ratelimit/ratelimit/core/internal/counting/reset"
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
var Algorithms = []*algorithm.Algorithm{lease.Holders, ban.Algorithm, ban.Pause, notice.Algorithm, reset.Algorithm}

// closeWithin is how long Close goes on delivering, or waits for a store that is down.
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

// These are what a shared store may say of itself.
type (
	// newerStore was added after the first release, and so has none of that release's counters.
	newerStore interface{ CameAfterTheFirstRelease() }
	// privateStore is seen by no other process, as that of a test.
	privateStore interface{ BelongsToOneProcess() }
)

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

	// keepsMarks says that the store can keep those of resets.
	keepsMarks bool
	// clockMayStandStill says that two calls, one after the other, may get the same time.
	clockMayStandStill bool
	resets             resetNumbers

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
	c := &Counters{Store: guarded, freed: o.Freed, log: o.Log}
	c.holds = s.Check(lease.Holders) == nil
	c.keepsMarks = s.Check(reset.Algorithm) == nil
	c.resets.first = 1 + rand.Int64N(1<<52)
	c.resets.latest.Store(c.resets.first)
	c.close = sync.OnceValue(c.closeOnce)

	if inMemory, ok := opened.(memoryStore); ok {
		c.InProcess = true
		c.clockMayStandStill = true
		c.memory = &memory{store: guarded, shortcut: inMemory, now: o.Env.Now, freed: o.Freed}
		c.backend = c.memory
		return c, nil
	}

	_, c.InProcess = opened.(privateStore)
	c.clockMayStandStill = o.Env.ClockSet
	guarded.WatchShared(firstAccepted(s, o.Env.Algorithms))
	c.shared = newFailover(guarded, o)
	c.backend = newLeasing(c.shared, c.InProcess, o)
	if _, newer := opened.(newerStore); !newer {
		c.backend = newMigration(c.backend, c.shared, s.Check(algorithm.ElasticWindow) == nil)
	}
	c.backend = newPrefetching(c.backend, c.shared, o)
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
	if c.shared == nil {
		return c.backend.ask(ctx, verb, ops)
	}
	if !c.asking.TryRLock() {
		return guard.ErrClosed
	}
	defer c.asking.RUnlock()
	for _, op := range ops {
		op.chargedIn = Unasked
	}
	err := c.backend.ask(ctx, verb, ops)
	if err != nil || !passed(ops) {
		undo(ctx, c.backend, ops)
	}
	return err
}

// Read is Peek for an operator. It asks the store itself, and so fails in an outage.
func (c *Counters) Read(ctx context.Context, ops []*Op) error { return c.backend.read(ctx, ops) }

// Adjust applies ops that Charge.Change has made, where each charge was counted.
// What the store does not take goes to the backlog, and has the status Local. An error
// is a bug, or that the store is closed.
func (c *Counters) Adjust(ctx context.Context, ops []*Op) error {
	c.dropClearedRefunds(ctx, ops)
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
