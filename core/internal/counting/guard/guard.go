// Package guard stands between the engine and any store. It keeps clients from
// cancelling a call, turns panics into bugs, and stops calling a shard that fails.
package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/breaker"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/store"
)

var errPaused = errors.New("the store is down")

// ErrClosed fails every op once the store is closed.
var ErrClosed = errors.New("the engine is closed")

// Memory is what the memory store offers beyond Apply.
type Memory interface {
	// TakeKnown is the shortcut: a lone Take on a counter that exists, by a built-in
	// algorithm without a log. The parts of its Result come back one by one, which
	// keeps them in registers; free is below zero in debt.
	TakeKnown(p *store.Policy, hash uint64, rule *algorithm.Rule, cost int64) (free, reset, wait, stamp, now int64, allowed, known bool)
	// Stored is a Peek that works even while a test has switched the store off. It
	// stands for the last answers, which the engine does not copy from memory to memory.
	Stored(ops []store.Op)
}

// Observer is told of the calls and of the store's health. Either may be nil.
type Observer struct {
	Call  func(time.Duration)
	State func(error)
}

// Store is an open store behind its guard. It is safe for concurrent use.
type Store struct {
	// Counters is the store itself, for what it offers beyond Apply.
	Counters store.Counters
	// Memory is Counters again, if they are in memory.
	Memory Memory

	close    func() error
	closed   atomic.Bool
	sharded  store.Sharded
	breaker  *breaker.Breaker
	health   health
	observer Observer
	log      *logbook.Log
}

// Open opens a store.
func Open(s store.Store, env store.Env, log *logbook.Log, observer Observer) (*Store, error) {
	counters, err := s.Open(env)
	if err != nil {
		return nil, err
	}
	g := &Store{Counters: counters, close: sync.OnceValue(counters.Close), observer: observer, log: log}
	g.Memory, _ = counters.(Memory)
	g.sharded, _ = counters.(store.Sharded)
	g.health = health{log: log, observe: observer.State}
	g.breaker = breaker.New(env.Now, g.health.changed)
	return g, nil
}

// Healthy reports whether the store is open, and each shard's latest call succeeded.
func (g *Store) Healthy() bool { return g.breaker.Healthy() && !g.closed.Load() }

// Closed reports whether Close has been called.
func (g *Store) Closed() bool { return g.closed.Load() }

// Close closes the store once, however often it is called.
func (g *Store) Close() error {
	g.closed.Store(true)
	return g.close()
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
	return protect(ctx, g.Counters, verb, ops)
}

// Apply calls the store, and reports whether all ops were answered. If not, those
// that failed have an Err, and the others of a Take or Peek have to be asked again.
func (g *Store) Apply(ctx context.Context, verb store.Verb, ops []store.Op) (answered bool) {
	for i := range ops {
		ops[i].Err = nil
	}
	if !g.closed.Load() && !g.breaker.Healthy() && g.holdBack(ctx, verb, ops) {
		return false
	}
	if g.Memory == nil && ctx.Done() != nil { // the memory store never looks at it
		ctx = context.WithoutCancel(ctx)
	}
	err := ErrClosed
	if !g.closed.Load() {
		err = g.call(ctx, verb, ops)
	}
	if (err != nil || Failure(ops) != nil) && g.closed.Load() {
		err = ErrClosed
	}
	answered = err == nil
	for i := range ops {
		if err != nil {
			ops[i].Err = err
		}
		answered = answered && ops[i].Err == nil
	}
	if (!answered || !g.breaker.Healthy()) && !g.closed.Load() {
		g.report(ops, answered)
	}
	return answered
}

// Pause leaves a store alone that has yet to answer anything, so that the requests
// which have waited for that do not wait again.
func (g *Store) Pause(cause error) {
	for range breaker.PauseAfter {
		g.breaker.Report(0, cause)
	}
}

// Failure returns the first error among the ops.
func Failure(ops []store.Op) error {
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
		} else if paused != nil && verb >= store.Adjust {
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

func protect(ctx context.Context, counters store.Counters, verb store.Verb, ops []store.Op) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: panic in a store or an algorithm: %v", store.ErrBug, cause)
		}
	}()
	return counters.Apply(ctx, verb, ops)
}
