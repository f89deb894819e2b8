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
	maxWait = 3 * time.Second
	// maxWaitHolding is that time for a call that holds other stripes, whose
	// clients are not to wait with it.
	maxWaitHolding = 100 * time.Millisecond
	pollEvery      = time.Millisecond
	maxWaiting     = 50_000

	fileMode, dirMode = 0o660, 0o700
)

var errLockLost = errors.New("the lock files keep being deleted; exclude the directory from clean-ups")

// stuckError says that one stripe's holder does not let go.
type stuckError struct{ stripe int }

func (e stuckError) Error() string {
	return fmt.Sprintf("a lock has been held for %v; look for a stopped process that has %s open, or a cache that hangs", maxWait, lockName("", e.stripe))
}

// locks guards each key by one of a fixed number of lock files, the stripes.
//
// A process that is stopped while it holds a stripe must cost only that stripe's
// clients. So a call gives up once the stripe's queue has stood still for maxWait, and
// does not keep other stripes locked through so long a wait.
type locks struct {
	stripes [stripes]stripe
	waiting atomic.Int64
	started time.Time
	sharing sharing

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
	// stuck says that it has been waited for in vain. Until it is free again, nobody waits.
	stuck atomic.Bool
}

func lockName(dir string, stripe int) string {
	return filepath.Join(dir, fmt.Sprintf("ratelimit-%02d.lock", stripe))
}

func newLocks(dir string, shared sharing, logger *slog.Logger) *locks {
	l := &locks{started: time.Now(), sharing: shared, logger: logger, tryLock: (*flock.Flock).TryLock}
	for i := range l.stripes {
		l.stripes[i].turn = make(chan struct{}, 1)
		l.stripes[i].file = flock.New(lockName(dir, i), flock.SetPermissions(fileMode))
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
	order = slices.Compact(order)
	arrived := time.Since(l.started)
	for len(h) < len(order) {
		i := order[len(h)]
		patience := maxWait
		if len(h) > 0 {
			patience = maxWaitHolding
		}
		err = l.lock(i, h, arrived, patience)
		if err == nil {
			h = append(h, &l.stripes[i])
			continue
		}
		h.release()
		h = nil
		if patience == maxWait || !errors.Is(err, stuckError{i}) {
			return nil, err
		}
		// Wait for it with empty hands, and then start again.
		if err = l.lock(i, nil, arrived, maxWait); err != nil {
			return nil, err
		}
		held{&l.stripes[i]}.release()
	}
	return h, nil
}

// lock takes one stripe, unless its queue stands still for too long.
func (l *locks) lock(i int, holding held, arrived, patience time.Duration) (err error) {
	s := &l.stripes[i]
	tooLong := func() bool {
		moved := s.moved.Load()
		for _, mine := range holding { // those behind us wait for this queue too
			mine.moved.Store(max(mine.moved.Load(), moved))
		}
		stoodStill := time.Since(l.started) - max(arrived, time.Duration(moved))
		return s.stuck.Load() || stoodStill > patience
	}
	locked := s.awaitTurn(tooLong, patience)
	if locked {
		locked, err = l.lockFile(s.file, tooLong)
		if !locked {
			<-s.turn
		}
	}
	if err != nil {
		return err
	}
	if !locked {
		if patience == maxWait {
			s.stuck.Store(true)
		}
		return stuckError{i}
	}
	s.stuck.Store(false)
	s.moved.Store(int64(time.Since(l.started)))
	return nil
}

func (s *stripe) awaitTurn(tooLong func() bool, patience time.Duration) bool {
	select {
	case s.turn <- struct{}{}:
		return true
	default:
	}
	check := time.Tick(patience / 10)
	for !tooLong() {
		select {
		case s.turn <- struct{}{}:
			return true
		case <-check:
		}
	}
	return false
}

// lockFile polls, since a blocking lock has no timeout.
func (l *locks) lockFile(file *flock.Flock, tooLong func() bool) (locked bool, err error) {
	repaired := false
	for !l.unsupported.Load() {
		if l.sharing.shared {
			_ = l.sharing.create(file.Path()) // in case it was deleted; locking reports any error
		}
		locked, err = l.tryLock(file)
		switch {
		case locked, err == nil && tooLong():
			return locked, nil
		case err == nil:
			time.Sleep(pollEvery)
		case errors.Is(err, syscall.ENOLCK), errors.Is(err, errors.ErrUnsupported):
			if !l.unsupported.Swap(true) {
				l.logger.Warn("ratelimit: the file system has no locks, so limits are exact only within this process; move dir to a local disk", slog.Any("error", err))
			}
		case errors.Is(err, fs.ErrNotExist) && !repaired:
			_ = os.MkdirAll(filepath.Dir(file.Path()), dirMode) // if that fails, so does the next try
			repaired = true
		default:
			return false, fullOr(denied(err))
		}
	}
	return true, nil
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
