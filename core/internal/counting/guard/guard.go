// Package guard stands between the engine and any store. It turns panics into bugs,
// times the calls, stops calling a shard that fails, and probes it until it is back.
package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/breaker"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/store"
)

var errPaused = fmt.Errorf("%w: the store is down", store.ErrNotRun)

// ErrClosed fails every op once the store is closed.
var ErrClosed = errors.New("the engine is closed")

// ErrStarved says that the store has had no connection for a request's whole wait, as others
// use them all. It is paused as in an outage, so that requests do not go on waiting. But clients
// can cause that, so none of them passes uncounted.
var ErrStarved = fmt.Errorf("%w: it has no connection to spare", store.ErrBusy)

// Observer is told of the calls and of the store's health. Either may be nil.
type Observer struct {
	Call  func(time.Duration)
	State func(error)
}

// Store is an open store behind its guard. It is safe for concurrent use.
type Store struct {
	// Counters is the store itself, for what it offers beyond Apply.
	Counters store.Counters

	closed   atomic.Bool
	sharded  store.Sharded
	breaker  *breaker.Breaker
	health   health
	slowness slowness
	observer Observer
	log      *logbook.Log
	// probeRule is that of a throwaway counter.
	probeRule *algorithm.Rule
}

// New guards open counters. now is the engine's clock.
func New(counters store.Counters, now func() int64, log *logbook.Log, observer Observer) *Store {
	g := &Store{Counters: counters, observer: observer, log: log}
	g.sharded, _ = counters.(store.Sharded)
	g.health = health{log: log, observe: observer.State}
	g.breaker = breaker.New(now, g.health.changed)
	return g
}

// WatchShared is for a store outside this process, before its first call. The guard then
// notices when that is slow, and probes it with an algorithm that it can run.
func (g *Store) WatchShared(probeWith *algorithm.Algorithm) {
	const second = 1_000_000
	g.probeRule = &algorithm.Rule{Algorithm: probeWith, Limit: 1, Capacity: 1, Interval: second, MaxLockout: second}
	g.slowness.log = g.log
	g.slowness.from = g.Timeout() * 3 / 5
}

// Timeout returns how long the store may take to answer.
func (g *Store) Timeout() time.Duration {
	if timed, ok := g.Counters.(store.Timed); ok {
		return timed.Timeout()
	}
	return time.Second
}

// Healthy reports whether no shard is down or full.
func (g *Store) Healthy() bool { return g.breaker.Healthy() }

// ConditionOf returns that of one shard.
func (g *Store) ConditionOf(shard int) breaker.Condition { return g.breaker.ConditionOf(shard) }

// Down reports whether the latest call to an op's shard has failed.
func (g *Store) Down(op *store.Op) bool {
	return !g.breaker.Healthy() && g.breaker.ConditionOf(g.ShardOf(op)) == breaker.Down
}

// Starved reports whether the latest call to an op's shard has failed with ErrStarved.
func (g *Store) Starved(op *store.Op) bool {
	return errors.Is(g.breaker.CauseOf(g.ShardOf(op)), ErrStarved)
}

// Closed reports whether Close has been called.
func (g *Store) Closed() bool { return g.closed.Load() }

// Close closes the store. Every later op fails with ErrClosed.
func (g *Store) Close() error {
	g.closed.Store(true)
	return g.Counters.Close()
}

// Timed reports whether anybody observes how long calls take.
func (g *Store) Timed() bool { return g.observer.Call != nil }

// Took tells the observer of a call.
func (g *Store) Took(length time.Duration) { logbook.Notify(g.log, g.observer.Call, length) }

// epoch lets a call be timed by the monotonic clock alone, at half the cost of time.Now.
var epoch = time.Now()

func (g *Store) call(ctx context.Context, verb store.Verb, ops []store.Op) (answered bool) {
	timed := g.Timed() || g.slowness.from != 0
	var started time.Duration
	if timed {
		started = time.Since(epoch)
	}
	if err := ApplySafely(ctx, g.Counters, verb, ops); err != nil {
		SetErr(ops, err)
	}
	answered = FirstErr(ops) == nil
	if timed {
		took := time.Since(epoch) - started
		g.Took(took)
		if answered {
			g.slowness.note(took)
		}
	}
	return answered
}

// Apply calls the store, and reports whether all ops were answered. If not, those
// that failed have an Err, and the others of a Take or Peek have to be asked again.
func (g *Store) Apply(ctx context.Context, verb store.Verb, ops []store.Op) (answered bool) {
	if g.Closed() {
		SetErr(ops, ErrClosed)
		return false
	}
	SetErr(ops, nil)
	if !g.breaker.Healthy() && g.holdBack(ctx, verb, ops) {
		return false
	}
	answered = g.callAndReport(ctx, verb, ops)
	if answered && !g.breaker.Healthy() {
		g.probeThoseStillDown(ops)
	}
	return answered
}

// callAndReport is Apply, whether or not the shards are paused.
func (g *Store) callAndReport(ctx context.Context, verb store.Verb, ops []store.Op) (answered bool) {
	answered = g.call(ctx, verb, ops)
	switch {
	case !answered && g.Closed(): // closing has cut the call off, which is no outage
		SetErr(ops, ErrClosed)
	case !answered || !g.breaker.Healthy():
		g.report(verb, ops, answered)
	}
	return answered
}

// holdBack fails the ops of paused shards, and reports whether there are any. The
// others of an Adjust or a Reset do not depend on them, and are applied.
func (g *Store) holdBack(ctx context.Context, verb store.Verb, ops []store.Op) bool {
	shards := make([]int, len(ops))
	for i := range ops {
		shards[i] = g.ShardOf(&ops[i])
	}
	paused := g.breaker.Paused(shards)
	for i, shard := range shards {
		if slices.Contains(paused, shard) {
			ops[i].Err = errPaused
		} else if paused != nil && (verb == store.Adjust || verb == store.Reset) {
			g.Apply(ctx, verb, ops[i:i+1])
		}
	}
	return paused != nil
}

// report tells the breaker of each shard once.
//
// Only a charge shows that a shard is back, as reads and rejections are answered while writes hang.
func (g *Store) report(verb store.Verb, ops []store.Op, answered bool) {
	admitted := answered && verb == store.Take && !Rejects(ops)
	var told []int
	for i := range ops {
		op := &ops[i]
		charged := admitted && op.Outcome.Allowed && op.Cost > 0
		if op.Err == nil && !charged {
			continue
		}
		if shard := g.ShardOf(op); !slices.Contains(told, shard) {
			told = append(told, shard)
			g.reportOn(shard, op)
		}
	}
}

func (g *Store) reportOn(shard int, op *store.Op) {
	g.health.note(op.Err)
	switch {
	case op.Err == nil || errors.Is(op.Err, store.ErrBug):
		g.breaker.Answered(shard)
	case errors.Is(op.Err, store.ErrBusy) && !errors.Is(op.Err, ErrStarved): // a client can cause that
	case errors.Is(op.Err, store.ErrFull):
		g.breaker.Refused(shard, sampleOf(op), op.Err)
	default:
		g.breaker.Failed(shard, sampleOf(op), causeOf(op.Err))
	}
}

func sampleOf(op *store.Op) store.Op { return store.Op{Key: slices.Clone(op.Key), Policy: op.Policy} }

// causeOf leaves out the reply that may come, which would keep its whole batch in memory.
func causeOf(err error) error {
	if late, ok := errors.AsType[*store.Late](err); ok {
		return late.Cause
	}
	return err
}

// ShardOf returns the number of the part of the store that has an op's counter.
func (g *Store) ShardOf(op *store.Op) int {
	if g.sharded == nil {
		return 0
	}
	return g.sharded.ShardOf(op)
}
