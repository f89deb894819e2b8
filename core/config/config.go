// Package config reads a YAML policy file into a core.Config, and can keep a
// running engine up to date with it.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

// maxFileSize bounds a file. Its aliases may expand to twice as much.
const maxFileSize = 1 << 20

// Load reads and checks a policy file. It connects to nothing. A file that
// cannot work gives core.Mistakes, with all of them and their lines.
func Load(path string, opts ...Option) (core.Config, error) {
	data, err := read(path)
	if err != nil {
		return core.Config{}, err
	}
	return Parse(path, data, opts...)
}

// Parse is Load for a file's content, an embedded one for example. The name
// appears in messages.
func Parse(name string, data []byte, opts ...Option) (core.Config, error) {
	cfg, _, err := parse(name, data, opts)
	return cfg, err
}

// Check is Load with Offline, for the mistakes and the warnings alone.
func Check(path string, opts ...Option) (warnings []core.Mistake, err error) {
	data, err := read(path)
	if err != nil {
		return nil, err
	}
	_, warnings, err = parse(path, data, append(slices.Clip(opts), Offline()))
	return warnings, err
}

// Option changes how a file is read.
type Option func(*options)

type options struct {
	edits  []func(*core.Config)
	stores map[string]StoreFunc
	// noStore leaves the store out, and offline the variables of addresses and
	// exemptions too.
	noStore, offline bool
}

// Edit changes the configuration after it is read and before it is checked: the
// place to add functions to its policies.
func Edit(edit func(*core.Config)) Option {
	return func(o *options) { o.edits = append(o.edits, edit) }
}

// WithAlgorithm lets the file name a custom algorithm.
func WithAlgorithm(a *algorithm.Algorithm) Option {
	return Edit(func(cfg *core.Config) { cfg.Algorithms = append(cfg.Algorithms, a) })
}

// WithLimiter lets the file's lists name an own limiter.
func WithLimiter(name string, limiter core.Limiter) Option {
	return Edit(func(cfg *core.Config) {
		if cfg.Limiters == nil {
			cfg.Limiters = map[string]core.Limiter{}
		}
		cfg.Limiters[name] = limiter
	})
}

// StoreFunc makes a custom store from the fields beside its type in the file.
type StoreFunc func(settings map[string]string) (store.Store, error)

// WithStore lets the file name a custom store as its store's type.
func WithStore(name string, build StoreFunc) Option {
	return func(o *options) { o.stores[name] = build }
}

// WithoutStore checks the file's store and then replaces it by the memory store.
// The store's environment variables may be unset.
func WithoutStore() Option {
	return func(o *options) { o.noStore = true }
}

// Offline reads a file away from where it is deployed. It is WithoutStore, and
// environment variables may be unset in trustedProxies and exempt too.
func Offline() Option {
	return func(o *options) {
		o.noStore = true
		o.offline = true
	}
}

// read returns at most one byte more than a file may have.
func read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the policy file: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("reading the policy file: %w", err)
	}
	return data, nil
}

func parse(name string, data []byte, opts []Option) (cfg core.Config, warnings []core.Mistake, err error) {
	d := &decoder{file: name, places: map[string]position{}, options: options{stores: map[string]StoreFunc{}}}
	for _, opt := range opts {
		opt(&d.options)
	}
	root, ok := d.document(data)
	if !ok {
		return cfg, nil, d.mistakes
	}
	cfg = d.config(root)
	for _, edit := range d.edits {
		edit(&cfg)
	}

	warnings, err = cfg.Check()
	found, _ := errors.AsType[core.Mistakes](err)
	for _, m := range found {
		if !d.explains(m) {
			d.mistakes = append(d.mistakes, d.locate(m))
		}
	}
	if len(d.mistakes) > 0 {
		slices.SortStableFunc(d.mistakes, func(a, b core.Mistake) int { return cmp.Compare(a.Line, b.Line) })
		return core.Config{}, nil, d.mistakes
	}
	for i := range warnings {
		warnings[i] = d.locate(warnings[i])
	}
	if d.noStore {
		cfg.Store = nil
	}
	return cfg, warnings, nil
}
