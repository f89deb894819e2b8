package core

import (
	"context"
	"fmt"
	"reflect"
	"sync"

	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/store"
)

// Engine decides requests. It is safe for concurrent use, and one is enough for
// a service: give it to every middleware. Make one with New or MustRate.
type Engine struct {
	internals //nolint:unused // package opaque reaches it through its method

	mu     sync.Mutex
	config Config
}

type internals = opaque.EngineBox //nolint:unused // as above

// New checks a configuration and starts an engine on it. It connects to nothing.
// A bad configuration gives Mistakes.
func New(cfg Config) (*Engine, error) {
	set, err := cfg.compile()
	if err != nil {
		return nil, err
	}
	e := &Engine{config: cfg}
	err = opaque.Engine(e).Start(set, engine.Options{
		Store:      cfg.Store,
		Algorithms: cfg.Algorithms,
		Clock:      cfg.Clock,
		Logger:     cfg.Logger,
		Observer:   cfg.Observer,
	})
	if err != nil {
		return nil, err
	}
	return e, nil
}

// MustRate returns an engine that limits each client address to the rates, as in
// "100/minute", counting in memory. Behind a balancer, add the addresses or ranges that it
// connects from, as for Config.TrustedProxies. It needs no Close, and panics on a bad argument.
func MustRate(rates string, trustedProxies ...string) *Engine {
	e, err := New(Config{Default: Use(rates), TrustedProxies: trustedProxies})
	if err != nil {
		panic("ratelimit: " + err.Error() + ` (the arguments are the rates, as in "5/second; 100/hour", and then the proxies)`)
	}
	return e
}

// Config returns the configuration in force, with its defaults filled in. Clock stays nil
// if it was, as the store may then tell the time. Do not change its maps and slices.
func (e *Engine) Config() Config {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.config
}

// Reload replaces the policies atomically and keeps the counters. Requests under
// way finish on the old ones, unless they are waiting. On an error nothing changes.
//
// Store, Algorithms, Clock, Logger and Observer stay as they were at New; a
// different Store is logged as needing a restart.
func (e *Engine) Reload(cfg Config) error {
	old := e.Config()
	wantedStore := cfg.Store
	cfg.Store = old.Store
	cfg.Algorithms = old.Algorithms
	cfg.Clock = old.Clock
	cfg.Logger = old.Logger
	cfg.Observer = old.Observer
	if err := e.putInForce(cfg); err != nil {
		opaque.Engine(e).FailedReloads.Add(1)
		return err
	}
	if wantedStore != nil && !reflect.DeepEqual(wantedStore, old.Store) {
		opaque.Engine(e).Log.Warn("ratelimit: the store's settings cannot change while running; the old store stays until you restart")
	}
	return nil
}

func (e *Engine) putInForce(cfg Config) error {
	set, err := cfg.compile()
	if err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := opaque.Engine(e).Reload(set); err != nil {
		return err
	}
	e.config = cfg
	return nil
}

// Ping runs the store's real work on throwaway counters, and returns what keeps it
// from working, such as a wrong password or a missing permission. Once it has
// succeeded, the engine knows the blocks. So call it at start-up, or in a check that
// has to pass once before the server gets requests.
func (e *Engine) Ping(ctx context.Context) error {
	inner := opaque.Engine(e)
	if err := inner.Counters.Store.Ping(ctx, inner.Rules().AlgorithmsInUse()); err != nil {
		return fmt.Errorf("ratelimit: the store: %w", err)
	}
	if err := inner.Overrides.Sync(ctx); err != nil { // so that the first request need not wait for them
		return fmt.Errorf("ratelimit: the store's overrides: %w", err)
	}
	inner.Overrides.Follow()
	return nil
}

// Stats reports the counters that the store holds, if it can tell: Redis and
// PostgreSQL cannot.
func (e *Engine) Stats() (stats store.Stats, ok bool) {
	if s, ok := opaque.Engine(e).Counters.Store.Counters.(store.Reporter); ok {
		return s.Stats(), true
	}
	return stats, false
}

// Close refuses new requests: they get a 503, and Take an error. It then frees the slots
// that are held, and delivers what an outage has kept from the store, for up to five
// seconds. Last it releases the store's connections, files and goroutines. A Redis
// client or a PostgreSQL pool that the application supplied stays open.
func (e *Engine) Close() error { return opaque.Engine(e).Close() }
