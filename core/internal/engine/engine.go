// Package engine puts the layers together. An Engine is what a core.Engine holds, and
// what the adapters, the admin page and the command work with.
package engine

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/counter"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/internal/operating/recorder"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// Engine is a Decider and its means, with what is known of its middlewares.
// Once it has started, it is safe for concurrent use.
type Engine struct {
	decide.Means
	Decider *decide.Decider
	// Journal is what the admin page shows of this process. It is nil without a page.
	Journal atomic.Pointer[journal.Journal]
	Mounts  Mounts
	// FailedReloads counts those that were refused.
	FailedReloads atomic.Int64

	close func() error
}

// Options are what stays the same for an engine's life. All but Store may be zero.
type Options struct {
	Store      store.Store
	Algorithms []*algorithm.Algorithm
	Clock      clockwork.Clock
	Logger     *slog.Logger
	Observer   api.Observer
}

// Start opens the store of an empty Engine. It connects to nothing.
func (e *Engine) Start(set *rules.Set, o Options) (err error) {
	e.InForce.Store(set)
	e.Clock = cmp.Or(o.Clock, clockwork.NewRealClock())
	e.Now = clock.Microseconds(o.Clock)
	e.Log = logbook.New(o.Logger)
	e.Observer = o.Observer
	e.Closing = make(chan struct{})

	options := counting.Options{Clock: e.Clock, Log: e.Log, Freed: e.Queue.Wake}
	options.Env = store.Env{
		Now:        e.Now,
		ClockSet:   o.Clock != nil,
		Logger:     e.Log.Logger,
		Algorithms: slices.Concat(algorithm.Builtin(), o.Algorithms),
	}
	e.SafetyNets, _ = counting.Open(memstore.Store{}, options) // its defaults cannot fail
	options.Observer = guard.Observer{Call: o.Observer.StoreCall, State: o.Observer.StoreState}
	e.Counters, err = counting.Open(o.Store, options)
	if err != nil {
		return fmt.Errorf("store: %w", err)
	}

	stored, _ := e.Counters.Store.Counters.(store.OverrideLog)
	e.Overrides = overrides.NewTable(stored, e.Now, overrides.Observer{Failed: e.overridesFailed, Lost: e.overridesLost})
	e.Decider = decide.New(&e.Means)
	e.close = sync.OnceValue(func() error {
		defer close(e.Closing)
		e.Overrides.Close()
		return e.Counters.Close()
	})
	return nil
}

// Decide is Decider.Decide, and then tells the journal.
func (e *Engine) Decide(req *decide.Request, bindings []rules.Binding, result *decide.Result, renew decide.Renew) error {
	bindings, err := e.Decider.Decide(req, bindings, result, renew)
	if j := e.Journal.Load(); j != nil && err == nil && !req.Peek {
		recorder.Note(j, e.Access(), req, bindings, result)
	}
	return err
}

// Idle reports whether Decide would do nothing with a list, whoever the client is.
func (e *Engine) Idle(bindings []rules.Binding) bool { return len(bindings) == 0 && !e.Overrides.Any() }

// Observed reports whether anybody is told of decisions, and so of their routes.
func (e *Engine) Observed() bool {
	o := &e.Observer
	return o.Decision != nil || o.Settlement != nil || o.Threshold != nil || e.Journal.Load() != nil
}

// Access is the way to clients' counters outside any stage.
func (e *Engine) Access() counter.Access { return counter.Access{Means: &e.Means, Decider: e.Decider} }

// overridesFailed is told of each poll of the overrides that fails.
func (e *Engine) overridesFailed(err error, inARow int, everRead bool) {
	const quietFailures = 4
	guarded, cause := e.Counters.Store, slog.Any("error", err)
	switch {
	case inARow > 1:
		guarded.ProbeOverridesShard()
	case !everRead && errors.Is(err, os.ErrDeadlineExceeded):
		guarded.PauseOverridesShard(err)
	}
	e.Counters.WatchStore()

	switch {
	case !everRead:
		e.Log.Seldom(slog.LevelError, "", "this server has not been able to read the overrides, so it enforces no block until it can; "+
			"call Ping at start-up to keep such a server out of service", cause)
	case inARow > quietFailures && guarded.Healthy(): // an outage has been logged already
		e.Log.Seldom(slog.LevelWarn, "", "the overrides cannot be read or written back; those known stay in force, and new ones are not seen", cause)
	}
}

func (e *Engine) overridesLost(n int) {
	e.Log.Error("ratelimit: the store has lost changes to the overrides, so this server writes back what it knows; "+
		"it may have lost counters too, so check its persistence and that it evicts nothing", slog.Int("overrides", n))
}

// Rules returns the rules in force.
func (e *Engine) Rules() *rules.Set { return e.InForce.Load() }

// Time returns the engine's time.
func (e *Engine) Time() time.Time { return time.UnixMicro(e.Now()) }

// Closed reports whether Close has been called.
func (e *Engine) Closed() bool { return e.Counters.Closed() }

// Close frees what is held, and closes the store.
func (e *Engine) Close() error { return e.close() }
