package overrides

import (
	"cmp"
	"context"
	"encoding/json"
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
	// quietFailures is how many readings in a row may fail before anybody is told.
	quietFailures = 4
)

// Table is one engine's copy of the overrides. It is safe for concurrent use.
//
// In the store they are a log of changes, in which each line has a position. The table
// polls for the lines after the last that it has read, and puts them in its index, where
// requests find them without asking the store. write.go has the other direction.
type Table struct {
	index
	// stored is nil if the overrides are this process's alone.
	stored store.OverrideLog
	now    func() int64
	failed func(err error, first bool)

	// loaded is closed, and loading false, once the first reading has ended either way.
	loading   atomic.Bool
	loaded    chan struct{}
	start     sync.Once
	following sync.WaitGroup
	ctx       context.Context
	stop      func()

	// turn is a lock that a context can give up on. It is held to write to the
	// index and to the fields below.
	turn chan struct{}
	// first is the position of the log's first line, and end that after the last one read.
	first, end int64
	swept      int64
}

// NewTable returns a table that follows a store's log, unless that is nil, from the
// first call of Any. It calls failed if the first reading fails, or several in a row.
func NewTable(stored store.OverrideLog, now func() int64, failed func(err error, first bool)) *Table {
	t := &Table{stored: stored, now: now, failed: failed, turn: make(chan struct{}, 1), loaded: make(chan struct{})}
	t.byTarget = map[Target][]*api.Override{}
	t.ctx, t.stop = context.WithCancel(context.Background())
	t.loading.Store(stored != nil)
	return t
}

// Any reports whether there are overrides. A new engine's requests wait here for the first reading.
func (t *Table) Any() bool {
	if t.loading.Load() {
		t.awaitFirstReading()
	}
	return t.filter.Load() != nil
}

func (t *Table) awaitFirstReading() {
	t.start.Do(func() { t.following.Go(t.follow) })
	<-t.loaded
}

func (t *Table) follow() {
	tick := time.Tick(pollEvery)
	if err := t.Sync(t.ctx); err != nil && t.ctx.Err() == nil {
		t.failed(err, true)
	}
	t.loading.Store(false)
	close(t.loaded)

	failures := 0
	for {
		select {
		case <-t.ctx.Done():
			return
		case <-tick:
		}
		err := t.Sync(t.ctx)
		if err == nil {
			failures = 0
			continue
		}
		failures++
		if failures > quietFailures && t.ctx.Err() == nil {
			t.failed(err, false)
		}
	}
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
		t.sweep(now)
		t.swept = now
	}
	if t.stored == nil {
		return nil
	}
	return t.read(ctx, now)
}

// read pages through the log to its end. If the log does not go on where the table
// left off, it has been compacted or replaced. It is then read whole into another
// index, so that no override lapses meanwhile.
func (t *Table) read(ctx context.Context, now int64) error {
	into := &t.index
	next := t.end
	for {
		page, err := t.stored.ReadOverrides(ctx, next)
		if err != nil {
			return err
		}
		if page.From != next {
			into = &index{byTarget: map[Target][]*api.Override{}}
		}
		for _, line := range page.Lines {
			o := new(api.Override)
			if json.Unmarshal([]byte(line), o) == nil { // another is a later release's
				into.put(o, now)
			}
		}
		next = page.From + int64(len(page.Lines))
		atEnd := next >= page.End

		if atEnd && into != &t.index {
			t.replace(into)
			into = &t.index
		}
		if into == &t.index {
			t.first = cmp.Or(page.First, min(t.first, next))
			t.end = next
		}
		if atEnd {
			return nil
		}
	}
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
