package core

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

const (
	// pauseAfter failures in a row leave the store alone, but for one request
	// every probeEvery.
	pauseAfter = 3
	probeEvery = time.Second
	// flapWindow limits the log of a store that keeps changing its state.
	flapWindow, flapLines = time.Minute, 6
)

var errPaused = errors.New("the store is down")

// guard stands between the engine and any store. It keeps clients from
// cancelling a call, turns panics into bugs, and stops calling a store that fails.
type guard struct {
	engine   *Engine
	counters store.Counters
	// local counts while counters cannot. direct says that counters is in memory
	// too, and so has no outages.
	local  store.Counters
	direct bool
	close  func() error
	// shortcut is counters again, if it is in memory and nobody observes it.
	shortcut knownTaker

	failures atomic.Int64 // in a row

	mu        sync.Mutex
	probed    time.Time
	probedAt  int64 // probed on the engine's clock, which a test may be driving
	flapStart time.Time
	flaps     int
}

func openGuard(e *Engine, s store.Store, env store.Env) (*guard, error) {
	counters, err := s.Open(env)
	if err != nil {
		return nil, err
	}
	g := &guard{engine: e, counters: counters, local: counters, close: sync.OnceValue(counters.Close)}
	if _, g.direct = s.(memstore.Store); !g.direct {
		g.local, err = memstore.Store{}.Open(env)
	} else if e.observer.Decision == nil && e.observer.StoreCall == nil {
		g.shortcut, _ = counters.(knownTaker)
	}
	return g, err
}

// apply calls the store, or with local the fallback in memory.
func (g *guard) apply(ctx context.Context, verb store.Verb, ops []store.Op, local bool) error {
	observe := g.engine.observer.StoreCall != nil
	if local || g.direct && !observe {
		return protect(ctx, g.local, verb, ops)
	}
	if g.failures.Load() >= pauseAfter && !g.probeDue() {
		return errPaused
	}
	var started time.Time
	if observe {
		started = time.Now()
	}
	if !g.direct && ctx.Done() != nil {
		ctx = context.WithoutCancel(ctx)
	}
	err := protect(ctx, g.counters, verb, ops)
	if observe {
		notify(g.engine, g.engine.observer.StoreCall, time.Since(started))
	}
	g.note(err)
	return err
}

// reset clears the fallback in memory too, even if the store is down.
func (g *guard) reset(ctx context.Context, ops []store.Op) error {
	return errors.Join(g.apply(ctx, store.Reset, ops, false), g.apply(ctx, store.Reset, ops, true))
}

func protect(ctx context.Context, counters store.Counters, verb store.Verb, ops []store.Op) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: panic in a store or an algorithm: %v", store.ErrBug, cause)
		}
	}()
	return counters.Apply(ctx, verb, ops)
}

func (g *guard) probeDue() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Since(g.probed) < probeEvery && g.engine.now()-g.probedAt < probeEvery.Microseconds() {
		return false
	}
	g.probed, g.probedAt = time.Now(), g.engine.now()
	return true
}

// note follows the store's health. An error that a client can cause, or a bug,
// shows that the store is there.
func (g *guard) note(err error) {
	switch {
	case err == nil, errors.Is(err, store.ErrBug):
	case errors.Is(err, store.ErrFull):
		g.engine.log.seldom(slog.LevelWarn, "full", "",
			"ratelimit: the store is full, so requests are counted in this process; give it more room", slog.Any("error", err))
	case errors.Is(err, store.ErrBusy):
		g.engine.log.seldom(slog.LevelWarn, "busy", "",
			"ratelimit: requests arrive faster than the store can decide them, so some get a 503; give it more capacity")
		return
	default:
		g.failed(err)
		return
	}
	if g.failures.Load() != 0 {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.failures.Swap(0) != 0 {
			g.announce(slog.LevelInfo, "ratelimit: the store is back", nil)
		}
	}
}

func (g *guard) failed(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	failures := g.failures.Add(1)
	if failures == 1 {
		g.announce(slog.LevelWarn, "ratelimit: the store is down; requests follow onStoreFailure until it is back", err)
	}
	if failures == pauseAfter {
		g.probed, g.probedAt = time.Now(), g.engine.now()
	}
}

// announce runs under the lock, so that changes are told in their order.
func (g *guard) announce(level slog.Level, message string, err error) {
	notify(g.engine, g.engine.observer.StoreState, err)
	if time.Since(g.flapStart) > flapWindow {
		g.flapStart, g.flaps = time.Now(), 0
	}
	switch g.flaps++; {
	case g.flaps == flapLines+1:
		g.engine.log.Warn("ratelimit: the store keeps failing and recovering; further changes are not logged for a minute", slog.Any("error", err))
	case g.flaps > flapLines:
	case err != nil:
		g.engine.log.Log(context.Background(), level, message, slog.Any("error", err))
	default:
		g.engine.log.Log(context.Background(), level, message)
	}
}
