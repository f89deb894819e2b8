package kvstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ratelimit/ratelimit/core/store"
)

const (
	// Pauses between sweeps, in microseconds: as a rule, and when there is no room.
	sweepEvery, sweepWhenFull = 60_000_000, 1_000_000
	// maxValue is far above the longest log, and keeps a foreign file out of memory.
	maxValue = 16 << 20
)

// counterName keeps the sweep away from files that are not ours.
var counterName = regexp.MustCompile("^" + keyPrefix + "[0-9a-f]{32}$")

// directory is the Cache of one file per counter. Its methods run under the
// key's lock. Values survive a killed process, but are not synced to the disk.
type directory struct {
	path    string
	maxKeys int64
	locks   *locks
	now     func() int64
	write   func(name string, value []byte, mode fs.FileMode) error

	// count takes in other processes' files at each sweep.
	count      atomic.Int64
	firstCount sync.Once

	mu       sync.Mutex
	swept    int64
	sweeping bool
	sweeps   sync.WaitGroup
	closed   atomic.Bool
}

func newDirectory(path string, maxKeys int, l *locks, now func() int64) *directory {
	return &directory{path: path, maxKeys: int64(maxKeys), locks: l, now: now, write: os.WriteFile}
}

func (d *directory) Get(_ context.Context, key string) ([]byte, error) {
	file, err := os.Open(filepath.Join(d.path, key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, denied(err)
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxValue))
}

// Set renames a finished file into place, so that neither a kill nor a full
// disk can damage the old value. The sweep reads the expiry from the value.
func (d *directory) Set(_ context.Context, key string, value []byte, _ time.Time) error {
	d.firstCount.Do(func() { d.recount() })
	name := filepath.Join(d.path, key)
	draft := filepath.Join(d.path, fmt.Sprintf("ratelimit-%02d.draft", stripeOf(key)))
	_, err := os.Lstat(name)
	isNew := err != nil
	if isNew && d.count.Load() >= d.maxKeys {
		d.sweepAfter(sweepWhenFull)
		return fmt.Errorf("%w: it has %d counters, which is maxKeys", store.ErrFull, d.maxKeys)
	}
	d.sweepAfter(sweepEvery)

	_ = os.Remove(draft) // a killed writer's, perhaps of another user
	err = d.write(draft, value, fileMode)
	if err == nil {
		d.locks.sharing.share(draft)
		err = os.Rename(draft, name)
	}
	if err == nil && isNew {
		d.count.Add(1)
	}
	return fullOr(denied(err))
}

// remove deletes a counter's file.
func (d *directory) remove(key string) error {
	err := os.Remove(filepath.Join(d.path, key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		d.count.Add(-1)
	}
	return denied(err)
}

func fullOr(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("%w: %w", store.ErrFull, err)
	}
	return err
}

// recount returns the keys that have files.
func (d *directory) recount() (keys []string) {
	before := d.count.Load()
	files, _ := os.ReadDir(d.path) // a directory that cannot be read fails the next Set
	for _, file := range files {
		if counterName.MatchString(file.Name()) {
			keys = append(keys, file.Name())
		}
	}
	d.count.Add(int64(len(keys)) - before)
	return keys
}

// sweepAfter starts a sweep in the background if the last one ended this long ago.
func (d *directory) sweepAfter(pause int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.swept == 0 {
		d.swept = d.now()
	}
	if d.sweeping || d.closed.Load() || d.now()-d.swept < pause {
		return
	}
	d.sweeping = true
	d.sweeps.Go(func() {
		d.sweepBoards()
		d.sweep()
		d.mu.Lock()
		defer d.mu.Unlock()
		d.sweeping = false
		d.swept = d.now()
	})
}

func (d *directory) sweep() {
	for _, key := range d.recount() {
		if d.closed.Load() {
			return
		}
		if !d.expired(key) {
			continue
		}
		held, err := d.locks.acquire(key)
		if err != nil {
			return
		}
		if d.expired(key) && os.Remove(filepath.Join(d.path, key)) == nil {
			d.count.Add(-1)
		}
		held.release()
	}
}

func (d *directory) expired(key string) bool {
	value, err := d.Get(context.Background(), key)
	return err == nil && decode(value, false).expires <= d.now()
}

func (d *directory) close() {
	d.mu.Lock()
	d.closed.Store(true)
	d.mu.Unlock()
	d.sweeps.Wait()
}
