package core

import (
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

// Engine decides requests. It is safe for concurrent use, and one is enough for
// a service: give it to every middleware.
type Engine struct {
	rules    atomic.Pointer[ruleset]
	store    *guard
	now      func() int64
	log      *logbook
	observer Observer
	seats    seats
	reach    sync.Map // reachKey → *reach; outlives reloads

	// keepState says that a request may meet more than one stage.
	keepState atomic.Bool

	hasAfterAuth, warnedOfProxy atomic.Bool

	mu        sync.Mutex // guards the rest, and orders reloads
	hasBefore bool
	limits    []*Stage
}

// New checks a configuration and starts an engine on it. It connects to nothing.
// A bad configuration gives Mistakes.
func New(cfg Config) (*Engine, error) {
	rules, err := compile(cfg)
	if err != nil {
		return nil, err
	}
	return start(rules)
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

// Unlimited returns an engine that admits everything and accepts any policy
// name, for tests of other things.
func Unlimited() *Engine {
	e := MustRate("1/second")
	e.rules.Store(&ruleset{unlimited: true, unmatched: &plan{endpoint: newEndpoint(unmatched)}})
	return e
}

func start(rules *ruleset) (*Engine, error) {
	cfg := rules.config
	e := &Engine{now: microseconds(cfg.Clock), log: newLogbook(cfg.Logger), observer: cfg.Observer}
	env := store.Env{
		Now:        e.now,
		ClockSet:   cfg.Clock != nil,
		Logger:     e.log.Logger,
		Algorithms: append(algorithm.Builtin(), cfg.Algorithms...),
	}
	var err error
	if e.store, err = openGuard(e, cfg.Store, env); err != nil {
		return nil, fmt.Errorf("store: %w", err)
	}
	e.rules.Store(rules)
	return e, nil
}

// Config returns the configuration in force. Do not change its maps and slices.
func (e *Engine) Config() Config { return e.rules.Load().config }

// Logger returns the engine's logger, made safe against a handler that panics.
func (e *Engine) Logger() *slog.Logger { return e.log.Logger }

// Reload replaces the policies atomically and keeps the counters. Requests under
// way finish on the old ones. On an error nothing changes.
//
// Store, Algorithms, Clock, Logger and Observer stay as they were at New; a
// different Store is logged as needing a restart.
func (e *Engine) Reload(cfg Config) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	old, wanted := e.Config(), cfg.Store
	cfg.Store, cfg.Algorithms, cfg.Clock, cfg.Logger, cfg.Observer = old.Store, old.Algorithms, old.Clock, old.Logger, old.Observer
	rules, err := compile(cfg)
	if err != nil {
		return err
	}
	for _, s := range e.limits {
		if _, err := rules.limitList(s); err != nil {
			return err
		}
	}
	if wanted != nil && !reflect.DeepEqual(wanted, old.Store) {
		e.log.Warn("ratelimit: the store's settings cannot change while running; the old store stays until you restart")
	}
	e.rules.Store(rules)
	return nil
}

// Stats reports the counters that the store holds, if it can tell: Redis cannot.
func (e *Engine) Stats() (stats store.Stats, ok bool) {
	if s, ok := e.store.counters.(interface{ Stats() store.Stats }); ok {
		return s.Stats(), true
	}
	return stats, false
}

// Close releases the store's connections, files and goroutines. A Redis client
// that the application supplied stays open.
func (e *Engine) Close() error { return e.store.close() }

// BeforeAuth returns the stage for a middleware in front of authentication.
func (e *Engine) BeforeAuth() *Stage {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.hasBefore {
		e.keepState.Store(true)
	}
	e.hasBefore = true
	if rules := e.rules.Load(); !rules.unlimited && !rules.limitsRoutes() {
		e.log.once("idle", "", "ratelimit: the middleware has nothing to charge; list policies under default or routes")
	}
	return &Stage{engine: e, kind: beforeAuth}
}

// AfterAuth returns the stage for a middleware behind authentication. It panics
// unless the middleware was given a function that identifies clients.
func (e *Engine) AfterAuth(identifies bool) *Stage {
	if !identifies {
		panic("ratelimit: the after-auth middleware got a nil function; pass one that returns the client's core.Identity")
	}
	e.hasAfterAuth.Store(true)
	e.keepState.Store(true)
	return &Stage{engine: e, kind: afterAuth}
}

// Limit returns a stage of its own with these rates or policy names. It panics
// on a bad one, as that is a mistake in code.
func (e *Engine) Limit(limits ...string) *Stage {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := &Stage{engine: e, kind: limit, limits: slices.Clone(limits)}
	if _, err := e.rules.Load().limitList(s); err != nil {
		panic("ratelimit: " + err.Error())
	}
	twins := 0
	for _, other := range e.limits {
		if slices.Equal(other.limits, limits) {
			twins++
		}
	}
	s.site = &endpoint{id: fingerprint(fmt.Sprintf("limit %q %d", limits, twins)), label: unmatched}
	e.limits = append(e.limits, s)
	e.keepState.Store(true)
	return s
}
