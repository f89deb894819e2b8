package kvstore

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/ratelimit/ratelimit/core/store"
)

const (
	stripes = 64
	// maxWait is how long a lock may stay with one holder. Time spent behind
	// holders that come and go does not count, as a flood is no outage.
	maxWait    = 3 * time.Second
	pollEvery  = time.Millisecond
	maxWaiting = 50_000

	// The group's rights, as far as the umask allows, let users share a directory.
	fileMode, dirMode = 0o660, 0o700
)

var (
	errLockLost = errors.New("the lock files keep being deleted; exclude the directory from clean-ups")
	errStuck    = fmt.Errorf("a lock has been held for %v; look for a stopped process, or a cache that hangs", maxWait)
)

// locks guards each key by one of a fixed number of lock files.
type locks struct {
	stripes [stripes]stripe
	waiting atomic.Int64
	started time.Time

	logger      *slog.Logger
	tryLock     func(*flock.Flock) (bool, error)
	unsupported atomic.Bool
}

type stripe struct {
	// turn is held first, as a Flock does not exclude goroutines.
	turn chan struct{}
	file *flock.Flock
	// moved is when the stripe's queue last made progress, since locks.started.
	moved atomic.Int64
}

func newLocks(dir string, logger *slog.Logger) *locks {
	l := &locks{started: time.Now(), logger: logger, tryLock: (*flock.Flock).TryLock}
	for i := range l.stripes {
		l.stripes[i].turn = make(chan struct{}, 1)
		l.stripes[i].file = flock.New(filepath.Join(dir, fmt.Sprintf("ratelimit-%02d.lock", i)), flock.SetPermissions(fileMode))
	}
	return l
}

// stripeOf goes by the first byte of the key's hash.
func stripeOf(key string) int {
	n, _ := strconv.ParseUint(key[len(keyPrefix):][:2], 16, 8)
	return int(n % stripes)
}

// held is the stripes of one call.
type held []*stripe

// acquire locks the keys' stripes in order, so that no two calls wait for each other.
func (l *locks) acquire(keys ...string) (h held, err error) {
	defer l.waiting.Add(-1)
	if l.waiting.Add(1) > maxWaiting {
		return nil, store.ErrBusy
	}
	order := make([]int, len(keys))
	for i, key := range keys {
		order[i] = stripeOf(key)
	}
	slices.Sort(order)
	arrived := time.Since(l.started)
	for _, i := range slices.Compact(order) {
		s := &l.stripes[i]
		stuck := func() bool {
			moved := s.moved.Load()
			for _, mine := range h { // those behind us wait for this queue too
				mine.moved.Store(max(mine.moved.Load(), moved))
			}
			return time.Since(l.started)-max(arrived, time.Duration(moved)) > maxWait
		}
		if err = s.awaitTurn(stuck); err == nil {
			h = append(h, s)
			err = l.lockFile(s.file, stuck)
		}
		if err != nil {
			h.release()
			return nil, err
		}
		s.moved.Store(int64(time.Since(l.started)))
	}
	return h, nil
}

func (s *stripe) awaitTurn(stuck func() bool) error {
	for check := time.Tick(maxWait / 30); !stuck(); {
		select {
		case s.turn <- struct{}{}:
			return nil
		case <-check:
		}
	}
	return errStuck
}

// lockFile polls, since a blocking lock has no timeout.
func (l *locks) lockFile(file *flock.Flock, stuck func() bool) error {
	for repaired := false; !l.unsupported.Load(); {
		locked, err := l.tryLock(file)
		switch {
		case locked:
			return nil
		case err == nil && stuck():
			return errStuck
		case err == nil:
			time.Sleep(pollEvery)
		case errors.Is(err, syscall.ENOLCK), errors.Is(err, errors.ErrUnsupported):
			if !l.unsupported.Swap(true) {
				l.logger.Warn("ratelimit: the file system has no locks, so limits are exact only within this process; move dir to a local disk", slog.Any("error", err))
			}
		case repaired:
			return err
		case errors.Is(err, fs.ErrPermission): // another user left it
			repaired, _ = true, os.Remove(file.Path())
		case errors.Is(err, fs.ErrNotExist):
			repaired, _ = true, os.MkdirAll(filepath.Dir(file.Path()), dirMode)
		default:
			return fullOr(err)
		}
	}
	return nil
}

// intact reports whether the locked files still have their names. If one was
// deleted, another process may hold its successor.
func (h held) intact() bool {
	return !slices.ContainsFunc(h, func(s *stripe) bool {
		if !s.file.Locked() {
			return false
		}
		locked, _ := s.file.Stat()
		named, _ := os.Stat(s.file.Path())
		return !os.SameFile(locked, named)
	})
}

func (h held) release() {
	for _, s := range h {
		_ = s.file.Unlock() // the next holder in this process tries again
		<-s.turn
	}
}
