// Package guard stands between the engine and any store. It turns panics into bugs,
// times the calls, and stops calling a shard that fails.
package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/breaker"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/store"
)

var errPaused = errors.New("the store is down")

// ErrClosed fails every op once the store is closed.
var ErrClosed = errors.New("the engine is closed")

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
	observer Observer
	log      *logbook.Log
}

// New guards open counters. now is the engine's clock.
func New(counters store.Counters, now func() int64, log *logbook.Log, observer Observer) *Store {
	g := &Store{Counters: counters, observer: observer, log: log}
	g.sharded, _ = counters.(store.Sharded)
	g.health = health{log: log, observe: observer.State}
	g.breaker = breaker.New(now, g.health.changed)
	return g
}

// Healthy reports whether the store is open, and each shard's latest call succeeded.
func (g *Store) Healthy() bool { return g.breaker.Healthy() && !g.closed.Load() }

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

func (g *Store) call(ctx context.Context, verb store.Verb, ops []store.Op) error {
	if g.Timed() {
		started := time.Since(epoch)
		defer func() { g.Took(time.Since(epoch) - started) }()
	}
	return applySafely(ctx, g.Counters, verb, ops)
}

// Apply calls the store, and reports whether all ops were answered. If not, those
// that failed have an Err, and the others of a Take or Peek have to be asked again.
func (g *Store) Apply(ctx context.Context, verb store.Verb, ops []store.Op) (answered bool) {
	if g.Closed() {
		setErr(ops, ErrClosed)
		return false
	}
	setErr(ops, nil)
	if !g.breaker.Healthy() && g.holdBack(ctx, verb, ops) {
		return false
	}
	if err := g.call(ctx, verb, ops); err != nil {
		setErr(ops, err)
	}
	answered = failure(ops) == nil
	switch {
	case !answered && g.Closed(): // closing has cut the call off, which is no outage
		setErr(ops, ErrClosed)
	case !answered || !g.breaker.Healthy():
		g.report(ops, answered)
	}
	return answered
}

func setErr(ops []store.Op, err error) {
	for i := range ops {
		ops[i].Err = err
	}
}

// Pause leaves a store alone that has yet to answer anything, so that the requests
// which have waited for that do not wait again.
func (g *Store) Pause(cause error) {
	for range breaker.PauseAfter {
		g.breaker.Report(0, cause)
	}
}

// failure returns the first error among the ops.
func failure(ops []store.Op) error {
	for i := range ops {
		if ops[i].Err != nil {
			return ops[i].Err
		}
	}
	return nil
}

// holdBack fails the ops of paused shards, and reports whether there are any. The
// others of an Adjust or a Reset do not depend on them, and are applied.
func (g *Store) holdBack(ctx context.Context, verb store.Verb, ops []store.Op) bool {
	shards := make([]int, len(ops))
	for i := range ops {
		shards[i] = g.shardOf(&ops[i])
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

// report tells the breaker of each shard once. An error that a client can cause,
// or a bug, shows that the shard is there.
func (g *Store) report(ops []store.Op, answered bool) {
	var told []int
	for i := range ops {
		err, shard := ops[i].Err, g.shardOf(&ops[i])
		if err == nil && !answered || slices.Contains(told, shard) {
			continue
		}
		told = append(told, shard)
		g.health.note(err)
		if errors.Is(err, store.ErrBug) || errors.Is(err, store.ErrFull) {
			err = nil
		}
		if !errors.Is(err, store.ErrBusy) {
			g.breaker.Report(shard, err)
		}
	}
}

func (g *Store) shardOf(op *store.Op) int {
	if g.sharded == nil {
		return 0
	}
	return g.sharded.ShardOf(op)
}

func applySafely(ctx context.Context, counters store.Counters, verb store.Verb, ops []store.Op) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: panic in a store or an algorithm: %v", store.ErrBug, cause)
		}
	}()
	return counters.Apply(ctx, verb, ops)
}
