package config

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/memstore"
)

// pollEvery is how often Watch reads the file. Reading it, rather than waiting
// for events, sees through renames, swapped symlinks and network file systems alike.
const pollEvery = 250 * time.Millisecond

// Watch reloads the engine whenever the file's content changes, until stop is
// called. A bad, empty or missing file keeps the old policies, and is logged.
//
// What only Go can say is carried over: algorithms, own limiters, ClientIP, and
// the functions of named policies. Any other change made in Go belongs in an
// Edit that is given to both Load and Watch.
func Watch(engine *core.Engine, path string, opts ...Option) (stop func(), err error) {
	w := &watcher{engine: engine, path: path, opts: append(slices.Clip(opts), Edit(keepFunctions(engine)))}
	if w.applied, err = read(path); err != nil {
		return nil, err
	}
	cfg, _ := Parse(path, w.applied, w.opts...) // only to see whether it names a store
	w.namesStore = cfg.Store != nil

	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		w.run(ctx)
	}()
	return func() {
		cancel()
		<-stopped
	}, nil
}

type watcher struct {
	engine     *core.Engine
	path       string
	opts       []Option
	applied    []byte // the content last acted on, good or bad
	namesStore bool
}

func (w *watcher) run(ctx context.Context) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	previous := w.applied
	failures := 0
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		// Only what two reads in a row agree on counts: the first may have met
		// an editor halfway through saving.
		data, err := read(w.path)
		if err != nil {
			failures++
			if failures == 2 {
				w.refuse(err)
			}
			continue
		}
		if bytes.Equal(data, previous) && !bytes.Equal(data, w.applied) {
			w.applied = data
			w.reload(data)
		}
		previous = data
		failures = 0
	}
}

func (w *watcher) reload(data []byte) {
	cfg, err := Parse(w.path, data, w.opts...)
	if err != nil {
		w.refuse(err)
		return
	}
	if cfg.Store == nil && w.namesStore {
		cfg.Store = memstore.Store{} // so that Reload sees the change
	}
	if err := w.engine.Reload(cfg); err != nil {
		w.logRefusal(err)
		return
	}
	w.log().Info("ratelimit: reloaded the policy file", slog.String("file", w.path))
}

func (w *watcher) log() *logbook.Log { return opaque.Engine(w.engine).Log }

// refuse is for a file that does not get as far as Reload, which counts its own failures.
func (w *watcher) refuse(err error) {
	opaque.Engine(w.engine).FailedReloads.Add(1)
	w.logRefusal(err)
}

func (w *watcher) logRefusal(err error) {
	w.log().Error("ratelimit: the policy file cannot be used, so the old policies stay", slog.String("file", w.path), slog.Any("error", err))
}

// keepFunctions copies what only Go can say from the running configuration.
func keepFunctions(engine *core.Engine) func(*core.Config) {
	return func(cfg *core.Config) {
		old := engine.Config()
		limiters := map[string]core.Limiter{}
		maps.Copy(limiters, old.Limiters)
		maps.Copy(limiters, cfg.Limiters)
		cfg.Limiters = limiters
		cfg.Algorithms = old.Algorithms
		if cfg.ClientIP == nil {
			cfg.ClientIP = old.ClientIP
		}
		for name, p := range cfg.Policies {
			if was := old.Policies[name]; hasFunctions(was) && !hasFunctions(p) {
				p.KeyFunc = was.KeyFunc
				p.CostFunc = was.CostFunc
				p.RateFunc = was.RateFunc
				p.SkipFunc = was.SkipFunc
				p.Stage = cmp.Or(p.Stage, was.Stage)
				cfg.Policies[name] = p
			}
		}
	}
}

func hasFunctions(p core.Policy) bool {
	return p.KeyFunc != nil || p.CostFunc != nil || p.RateFunc != nil || p.SkipFunc != nil
}
