package core

import (
	"context"
	"fmt"
	"reflect"

	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/store"
)

// Engine decides requests. It is safe for concurrent use, and one is enough for
// a service: give it to every middleware.
type Engine decide.Engine

func (e *Engine) inner() *decide.Engine { return (*decide.Engine)(e) }

// New checks a configuration and starts an engine on it. It connects to nothing.
// A bad configuration gives Mistakes.
func New(cfg Config) (*Engine, error) {
	set, err := compile(cfg)
	if err != nil {
		return nil, err
	}
	e, err := decide.New(set, decide.Options{
		Clock:    cfg.Clock,
		Logger:   cfg.Logger,
		Observer: decide.Observer{Decision: forward(cfg.Observer.Decision), Settlement: forward(cfg.Observer.Settlement), Threshold: forward(cfg.Observer.Threshold)},
		Store:    guard.Observer{Call: cfg.Observer.StoreCall, State: cfg.Observer.StoreState},
	})
	return (*Engine)(e), err
}

// MustRate returns an engine that limits each client address to the rates, as in
// "100/minute", counting in memory. It needs no Close, and panics on a bad rate.
func MustRate(rates string) *Engine {
	e, err := New(Config{Default: Use(rates)})
	if err != nil {
		panic("ratelimit: " + err.Error())
	}
	return e
}

// Config returns the configuration in force. Do not change its maps and slices.
func (e *Engine) Config() Config { return configOf(e.inner().Rules()) }

// Reload replaces the policies atomically and keeps the counters. Requests under
// way finish on the old ones. On an error nothing changes.
//
// Store, Algorithms, Clock, Logger and Observer stay as they were at New; a
// different Store is logged as needing a restart.
func (e *Engine) Reload(cfg Config) error {
	old, wanted := e.Config(), cfg.Store
	cfg.Store, cfg.Algorithms, cfg.Clock, cfg.Logger, cfg.Observer = old.Store, old.Algorithms, old.Clock, old.Logger, old.Observer
	set, err := compile(cfg)
	if err != nil {
		return err
	}
	if err := e.inner().Reload(set); err != nil {
		return publicError(err)
	}
	if wanted != nil && !reflect.DeepEqual(wanted, old.Store) {
		e.inner().Log().Warn("ratelimit: the store's settings cannot change while running; the old store stays until you restart")
	}
	return nil
}

// Ping runs the store's real work on throwaway counters, and returns what keeps it
// from working, such as a wrong password or a missing permission. It is for
// start-up and readiness checks.
func (e *Engine) Ping(ctx context.Context) error {
	if err := e.inner().Store().Ping(ctx, e.inner().Rules().AlgorithmsInUse()); err != nil {
		return fmt.Errorf("ratelimit: the store: %w", err)
	}
	if err := e.inner().Overrides().Sync(ctx); err != nil { // so that the first request need not wait for them
		return fmt.Errorf("ratelimit: the store's overrides: %w", err)
	}
	return nil
}

// Stats reports the counters that the store holds, if it can tell: Redis cannot.
func (e *Engine) Stats() (stats store.Stats, ok bool) {
	if s, ok := e.inner().Store().Counters.(store.Reporter); ok {
		return s.Stats(), true
	}
	return stats, false
}

// Close frees the slots that are held, and releases the store's connections, files and goroutines. A Redis client
// that the application supplied stays open. Afterwards a request gets a 503, and
// Take an error.
func (e *Engine) Close() error { return e.inner().Close() }
