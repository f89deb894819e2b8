package overrides

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/store"
)

const (
	pollEvery  = 500 * time.Millisecond
	sweepEvery = time.Minute
)

// Observer is told what goes wrong with the store's log.
type Observer struct {
	// Failed is called after each poll that fails, with the number of those in a row.
	// everRead says that the table has had the log before.
	Failed func(err error, inARow int, everRead bool)
	// Lost is called with the number of overrides that the store has lost, or has in force
	// again although they were lifted. The table then writes back what it knows.
	Lost func(overrides int)
}

// Table is one engine's copy of the overrides. It is safe for concurrent use.
//
// In the store they are a log of changes, in which each line has a position. The table
// polls for the lines after the last that it has read, and puts them in its index, where
// requests find them without asking the store. read.go and write.go have the two
// directions, and history.go what happens when the store loses lines.
type Table struct {
	history
	// stored is nil if the overrides are this process's alone.
	stored   store.OverrideLog
	now      func() int64
	observer Observer
	everRead atomic.Bool

	// loaded is closed, and loading false, once the first reading has ended either way.
	loading   atomic.Bool
	loaded    chan struct{}
	start     sync.Once
	following sync.WaitGroup
	ctx       context.Context
	stop      func()

	// turn is a lock that a context can give up on. It is held to write to the
	// history and to the fields below.
	turn chan struct{}
	position
	swept int64
}

// NewTable returns a table that follows a store's log, unless that is nil, from the
// first call of Any or Follow.
func NewTable(stored store.OverrideLog, now func() int64, observer Observer) *Table {
	t := &Table{stored: stored, now: now, observer: observer, turn: make(chan struct{}, 1), loaded: make(chan struct{})}
	t.init()
	t.ctx, t.stop = context.WithCancel(context.Background())
	t.loading.Store(stored != nil)
	return t
}

// Any reports whether there are overrides. A new engine's requests wait here for the first reading.
func (t *Table) Any() bool {
	if t.loading.Load() {
		t.Follow()
		<-t.loaded
	}
	return t.filter.Load() != nil
}

// Follow starts to poll the store, unless the table does so already.
func (t *Table) Follow() {
	if t.stored != nil {
		t.start.Do(func() { t.following.Go(t.follow) })
	}
}

func (t *Table) follow() {
	tick := time.Tick(pollEvery)
	failures := t.poll(0)
	t.loading.Store(false)
	close(t.loaded)
	for {
		select {
		case <-t.ctx.Done():
			return
		case <-tick:
			failures = t.poll(failures)
		}
	}
}

// poll reads what is new, and writes back what the store has lost. It is given the
// failures in a row so far, and returns them.
func (t *Table) poll(failures int) int {
	err := t.inTurn(t.ctx, func() error {
		if err := t.sync(t.ctx); err != nil {
			return err
		}
		_, err := t.writeBack(t.ctx) // if another server gets there first, the next poll will see
		return err
	})
	if err == nil || t.ctx.Err() != nil {
		return 0
	}
	t.observer.Failed(err, failures+1, t.everRead.Load())
	return failures + 1
}

// Close stops following the store.
func (t *Table) Close() {
	t.stop()
	t.start.Do(func() { close(t.loaded) })
	t.following.Wait()
}

func (t *Table) inTurn(ctx context.Context, do func() error) error {
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
		return do()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Sync reads what is new.
func (t *Table) Sync(ctx context.Context) error {
	return t.inTurn(ctx, func() error { return t.sync(ctx) })
}

func (t *Table) sync(ctx context.Context) error {
	now := t.now()
	if now-t.swept > sweepEvery.Microseconds() {
		t.dropExpired(now)
		t.swept = now
	}
	if t.stored == nil {
		return nil
	}
	if err := t.read(ctx, now); err != nil {
		return err
	}
	t.everRead.Store(true)
	return nil
}

// Overlapping returns the overrides in force of all ranges that overlap one, the widest first.
func (t *Table) Overlapping(r netip.Prefix) []*api.Override {
	now := t.now()
	found := slices.DeleteFunc(t.all(), func(o *api.Override) bool { return !o.IP.Overlaps(r) || expired(o, now) })
	slices.SortFunc(found, func(a, b *api.Override) int { return cmp.Or(a.IP.Bits()-b.IP.Bits(), a.IP.Compare(b.IP)) })
	return found
}

// List returns the overrides in force, the newest first. With an error they are those last known.
func (t *Table) List(ctx context.Context) ([]*api.Override, error) {
	err := t.Sync(ctx)
	now := t.now()
	all := slices.DeleteFunc(t.all(), func(o *api.Override) bool { return expired(o, now) })
	slices.SortFunc(all, func(a, b *api.Override) int {
		if order := b.Since.Compare(a.Since); order != 0 {
			return order
		}
		return cmp.Compare(Client(a)+What(a), Client(b)+What(b))
	})
	return all, err
}
