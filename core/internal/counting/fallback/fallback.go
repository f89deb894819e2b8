// Package fallback counts in this process while a store cannot.
//
// It is a memory store into which each of the real store's answers is copied, so that
// in an outage counting goes on from the last one and nobody gets a fresh quota.
package fallback

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/internal/support/protect"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// skewTolerance, in microseconds, keeps the network's delay from moving our clock.
const skewTolerance = 1_000_000

// changer is what the memory store offers beyond Apply.
type changer interface {
	Change(ops []store.Op, compute func(now int64))
	Stats() store.Stats
}

// Counters is safe for concurrent use. Its memory is bounded as a memory store's is.
type Counters struct {
	*guard.Store
	memory changer
	log    *logbook.Log

	engineNow func() int64
	// skew is how far the store's clock is ahead of the engine's. Its states hold
	// its times, so these counters go by it too.
	skew atomic.Int64
	// followedAt is the store's time when skew was last checked.
	followedAt    atomic.Int64
	evictionsSeen atomic.Int64

	copiers [64]copier
}

// New returns empty counters.
func New(env store.Env, log *logbook.Log) *Counters {
	c := &Counters{engineNow: env.Now, log: log}
	env.Now = c.Now
	env.Logger = slog.New(slog.DiscardHandler)
	memory, _ := memstore.Store{}.Open(env) // its defaults cannot fail
	c.memory, _ = memory.(changer)
	c.Store = guard.New(memory, env.Now, log, guard.Observer{})
	for i := range c.copiers {
		c.copiers[i].compute = c.copiers[i].takeOver
	}
	return c
}

// Now returns the time on the store's clock, as nearly as that is known.
func (c *Counters) Now() int64 { return c.engineNow() + c.skew.Load() }

// FollowClock takes in the time of a store's answer, unless that is zero. It reads our own
// clock only when the store's has moved on by the tolerance.
func (c *Counters) FollowClock(storeNow int64) {
	if storeNow == 0 || near(storeNow, c.followedAt.Load()) {
		return
	}
	c.followedAt.Store(storeNow)
	if !near(storeNow, c.Now()) {
		c.skew.Store(storeNow - c.engineNow())
	}
}

func near(a, b int64) bool { return max(a-b, b-a) <= skewTolerance }

// ReportEvictions logs that counters have had to make room, if any have since the last call.
func (c *Counters) ReportEvictions() {
	evictions := c.memory.Stats().Evictions
	if c.evictionsSeen.Swap(evictions) != evictions {
		c.log.Seldom(slog.LevelWarn, "", "there are more clients than this process can count by itself, so those that have used least start afresh; bring the store back")
	}
}

// Used returns the units in use on an op's counter.
func (c *Counters) Used(op store.Op) int64 {
	op.Cost = 0
	ops := []store.Op{op}
	if !c.Apply(context.Background(), store.Peek, ops) {
		return 0
	}
	return UsedAfter(&ops[0])
}

// UsedAfter returns the units in use after an op that has its answer, debt included.
func UsedAfter(op *store.Op) int64 { return op.Rule.Capacity - op.Outcome.Remaining + op.Outcome.Debt }

// Adjust changes a charge that either the store or this copy has counted.
func (c *Counters) Adjust(op *store.Op) error {
	ops := []store.Op{*op}
	err := protect.Call(func() error {
		c.memory.Change(ops, func(now int64) { adjust(&ops[0], now) })
		return nil
	})
	op.Outcome = ops[0].Outcome
	op.Now = ops[0].Now
	op.Err = err
	return err
}

// adjust also finds the charges of a moving window that StateOf has put into one record.
func adjust(op *store.Op, now int64) {
	rule, stamp := op.Rule, op.Stamp
	inMovingWindow := rule.Algorithm == algorithm.MovingWindow && now < stamp+rule.Interval
	hasOwnRecord := slices.ContainsFunc(op.Loaded.Log, func(r algorithm.Record) bool { return r.Time == stamp })
	if inMovingWindow && !hasOwnRecord && len(op.Loaded.Log) > 0 {
		stamp = op.Loaded.Log[0].Time
	}
	op.Now = now
	op.Outcome = rule.Algorithm.Adjust(rule, op.Loaded, now, stamp, op.Cost)
	if op.Outcome.Stamp == stamp {
		op.Outcome.Stamp = op.Stamp
	}
}
