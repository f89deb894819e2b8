// Package decide takes a stage's limits to the store, and returns a decision with
// a receipt. Middleware, Take, explain and replay all come through [Engine.Decide].
// It reads no HTTP request and writes no header.
package decide

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/ban"
	"github.com/ratelimit/ratelimit/core/internal/counting/fallback"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/internal/counting/prefetch"
	"github.com/ratelimit/ratelimit/core/internal/deciding/queue"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// Engine is what core.Engine is made of. Its fields are unexported, so that none
// shows there. It is safe for concurrent use.
type Engine struct {
	rules atomic.Pointer[rules.Set]
	store *guard.Store
	// local counts while the store cannot, and net holds the safety nets.
	local    *fallback.Counters
	net      *guard.Store
	now      func() int64
	started  int64
	log      *logbook.Log
	observer Observer
	mounts   Mounts

	overrides *overrides.Table
	journal   atomic.Pointer[journal.Journal]

	clock    clockwork.Clock
	queue    queue.Queue
	leases   *lease.Table
	advances *prefetch.Table
	// marks says that the store can count open charges.
	marks bool
	// closing ends all waiting.
	closing chan struct{}
	close   func() error

	// reloading orders reloads, and the mounting of lists that they have to check.
	reloading sync.Mutex
	lists     []*LimitList
	twins     map[string]int
}

// Options are what stays the same for an engine's life. Each may be zero.
type Options struct {
	Clock    clockwork.Clock
	Logger   *slog.Logger
	Observer Observer
	Store    guard.Observer
}

// New opens the rules' store.
func New(set *rules.Set, o Options) (e *Engine, err error) {
	e = &Engine{now: clock.Microseconds(o.Clock), log: logbook.New(o.Logger), observer: o.Observer, twins: map[string]int{}}
	env := store.Env{Now: e.now, ClockSet: o.Clock != nil, Logger: e.log.Logger, Algorithms: slices.Concat(algorithm.Builtin(), set.Spec.Algorithms, []*algorithm.Algorithm{lease.Holders, ban.Algorithm})}
	if e.store, err = guard.Open(set.Spec.Store, env, e.log, o.Store); err != nil {
		return nil, fmt.Errorf("store: %w", err)
	}
	e.local = fallback.New(env, e.log)
	e.net, _ = guard.Open(memstore.Store{}, env, e.log, guard.Observer{}) // its defaults cannot fail
	e.started, e.clock, e.marks, e.closing = e.now(), cmp.Or(o.Clock, systemClock), set.Spec.Store.Check(lease.Holders) == nil, make(chan struct{})
	e.leases = lease.NewTable(e.clock, func(ops []store.Op) { e.store.Apply(context.Background(), store.Adjust, ops) }, e.queue.Wake)
	e.advances = prefetch.NewTable(func(ctx context.Context, verb store.Verb, ops []store.Op) bool {
		return e.apply(ctx, FromStore, verb, ops)
	}, e.now)
	stored, _ := e.store.Counters.(store.OverrideLog)
	e.overrides = overrides.NewTable(stored, e.now, e.overridesFailed)
	e.close = sync.OnceValue(func() error {
		e.overrides.Close()
		e.leases.Close()
		e.advances.Close()
		defer close(e.closing)
		return e.store.Close()
	})
	e.rules.Store(set)
	return e, nil
}

// Rules returns the rules in force. A request keeps them throughout.
func (e *Engine) Rules() *rules.Set { return e.rules.Load() }

// Now returns the engine's time.
func (e *Engine) Now() time.Time { return time.UnixMicro(e.now()) }

// Journal returns what the admin page shows of this process, or nil if there is no page.
func (e *Engine) Journal() *journal.Journal { return e.journal.Load() }

// StartJournal returns the journal, which is kept from the first call on.
func (e *Engine) StartJournal() *journal.Journal {
	e.journal.CompareAndSwap(nil, journal.New(e.now))
	return e.journal.Load()
}

// Log returns the engine's log.
func (e *Engine) Log() *logbook.Log { return e.log }

// Mounts returns what is known of the middlewares.
func (e *Engine) Mounts() *Mounts { return &e.mounts }

// Store returns the open store.
func (e *Engine) Store() *guard.Store { return e.store }

// Observed reports whether anybody is told of decisions.
func (e *Engine) Observed() bool {
	return e.observer.Decision != nil || e.observer.Settlement != nil || e.observer.Threshold != nil
}

// Close frees what is held, and closes the store.
func (e *Engine) Close() error { return e.close() }

// Reload puts other rules in force, unless a mounted Limit would break.
func (e *Engine) Reload(set *rules.Set) error {
	e.reloading.Lock()
	defer e.reloading.Unlock()
	for _, l := range e.lists {
		if _, err := set.LimitList(l.entries); err != nil {
			return err
		}
	}
	e.rules.Store(set)
	return nil
}

// MountLimit checks the arguments of a Limit, now and at each reload.
func (e *Engine) MountLimit(entries []string) (*LimitList, error) {
	e.reloading.Lock()
	defer e.reloading.Unlock()
	text := fmt.Sprintf("limit %q", entries)
	l := &LimitList{entries: slices.Clone(entries), Site: rules.NewEndpoint(fmt.Sprint(text, " ", e.twins[text]))}
	if _, err := l.Under(e.Rules()); err != nil {
		return nil, err
	}
	l.Site.Label, e.lists = rules.Unmatched, append(e.lists, l)
	e.twins[text]++
	return l, nil
}

// MountedLimits returns the policies of every Limit.
func (e *Engine) MountedLimits() (all []rules.Binding) {
	e.reloading.Lock()
	defer e.reloading.Unlock()
	for _, l := range e.lists {
		list, _ := l.Under(e.Rules()) // checked when it was mounted
		all = append(all, list...)
	}
	return all
}

// apply calls a source's counters, and reports whether they answered every op.
func (e *Engine) apply(ctx context.Context, source Source, verb store.Verb, ops []store.Op) bool {
	switch source {
	case FromLocal:
		e.local.Using()
		return e.local.Apply(ctx, verb, ops)
	case FromNet:
		return e.net.Apply(ctx, verb, ops)
	default:
		answered := e.store.Apply(ctx, verb, ops)
		if answered && e.store.Memory == nil {
			e.local.Remember(verb, ops)
		}
		return answered
	}
}

// catchUp brings the local counters of failed ops up to the stored use, where the
// store can still be read.
func (e *Engine) catchUp(ctx context.Context, failed []store.Op) {
	if e.store.Memory != nil {
		e.store.Memory.Stored(failed)
		e.local.Remember(store.Peek, failed)
	} else if errors.Is(guard.Failure(failed), store.ErrFull) {
		e.apply(ctx, FromStore, store.Peek, failed)
	}
}
