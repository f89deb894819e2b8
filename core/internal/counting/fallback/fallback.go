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
	skew          atomic.Int64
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

// FollowClock takes in the time of a store's answer, unless that is zero.
func (c *Counters) FollowClock(storeNow int64) {
	behind := storeNow - c.Now()
	if storeNow != 0 && max(behind, -behind) > skewTolerance {
		c.skew.Store(storeNow - c.engineNow())
	}
}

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
	return usedAfter(op.Rule, &ops[0].Outcome)
}

func usedAfter(r *algorithm.Rule, out *algorithm.Outcome) int64 {
	return r.Capacity - out.Remaining + out.Debt
}

// Adjust changes a charge that either the store or this copy has counted. If the two
// have given its window different stamps, otherStamp is the second.
func (c *Counters) Adjust(op *store.Op, otherStamp int64) error {
	ops := []store.Op{*op}
	err := protect.Call(func() error {
		c.memory.Change(ops, func(now int64) { adjust(&ops[0], otherStamp, now) })
		return nil
	})
	op.Outcome = ops[0].Outcome
	op.Now = ops[0].Now
	op.Err = err
	return err
}

func adjust(op *store.Op, otherStamp, now int64) {
	at := func(stamp int64) algorithm.Outcome {
		return op.Rule.Algorithm.Adjust(op.Rule, op.Loaded, now, stamp, op.Cost)
	}
	op.Now = now
	op.Outcome = at(op.Stamp)
	switch {
	case inFirstRecord(op, now):
		op.Outcome = at(op.Loaded.Log[0].Time)
		op.Outcome.Stamp = op.Stamp
	case !op.Outcome.Write && otherStamp != 0:
		op.Outcome = at(otherStamp)
		op.Outcome.Stamp = op.Stamp
	}
}

// inFirstRecord reports whether a moving window's charge has no record of its own here.
// StateOf has then put it into one with all the others.
func inFirstRecord(op *store.Op, now int64) bool {
	log := op.Loaded.Log
	if op.Rule.Algorithm != algorithm.MovingWindow || len(log) == 0 {
		return false
	}
	bothInTheWindow := now < min(op.Stamp, log[0].Time)+op.Rule.Interval
	return bothInTheWindow && !slices.ContainsFunc(log, func(r algorithm.Record) bool { return r.Time == op.Stamp })
}
