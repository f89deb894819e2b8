package overrides

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/store"
)

const (
	// Max is the most overrides that a store holds.
	Max = 100_000

	pollEvery  = 500 * time.Millisecond
	sweepEvery = 60_000_000 // microseconds
	// The log is compacted once it has this many lines more than twice the overrides.
	slack, writeSize = 1000, 1000
	// keepAfter covers the difference between the clocks that share a log.
	keepAfter = time.Minute
)

// Table is one engine's copy. In the store the overrides are a log of changes, so
// that an engine reads only what is new. A change is written only onto the end that
// its writer has seen, so that none is lost. Table is safe for concurrent use.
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

	// turn is held to write to the index and to these fields.
	turn       chan struct{}
	first, end int64
	swept      int64
}

// NewTable returns a table that follows a store's log, unless that is nil, from the
// first call of Any. It calls failed if the first reading fails, or several in a row.
func NewTable(stored store.OverrideLog, now func() int64, failed func(err error, first bool)) *Table {
	t := &Table{stored: stored, now: now, failed: failed, turn: make(chan struct{}, 1), loaded: make(chan struct{})}
	t.byTarget = map[Target][]*Override{}
	t.ctx, t.stop = context.WithCancel(context.Background())
	t.loading.Store(stored != nil)
	return t
}

func (t *Table) follow() {
	ctx := t.ctx
	for tick, failures := time.Tick(pollEvery), 0; ; {
		err := t.Sync(ctx)
		if failures++; err == nil {
			failures = 0
		} else if first := t.loading.Load(); (first || failures > 4) && ctx.Err() == nil {
			t.failed(err, first)
		}
		if t.loading.Swap(false) {
			close(t.loaded)
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

// Close stops following the store.
func (t *Table) Close() {
	t.stop()
	t.start.Do(func() { close(t.loaded) })
	t.following.Wait()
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

// sync builds a log that it cannot continue aside, so that nothing lapses meanwhile.
func (t *Table) sync(ctx context.Context) error {
	now := t.now()
	if now-t.swept > sweepEvery {
		t.sweep(now)
		t.swept = now
	}
	into, next := &t.index, t.end
	for t.stored != nil {
		page, err := t.stored.ReadOverrides(ctx, next)
		if err != nil {
			return err
		}
		if page.From != next {
			into = &index{byTarget: map[Target][]*Override{}}
		}
		for _, line := range page.Lines {
			if o := new(Override); json.Unmarshal([]byte(line), o) == nil { // another is a later release's
				into.put(o, now)
			}
		}
		next = page.From + int64(len(page.Lines))
		if next >= page.End && into != &t.index {
			t.replace(into)
			into = &t.index
		}
		if into == &t.index {
			t.first, t.end = cmp.Or(page.First, min(t.first, next)), next
		}
		if next >= page.End {
			break
		}
	}
	return nil
}

// List returns the overrides in force, the newest first. With an error they are those last known.
func (t *Table) List(ctx context.Context) (all []*Override, err error) {
	err = t.Sync(ctx)
	now := t.now()
	t.mu.RLock()
	all = slices.DeleteFunc(t.all(), func(o *Override) bool { return o.Until.UnixMicro() <= now })
	t.mu.RUnlock()
	slices.SortFunc(all, func(a, b *Override) int {
		if order := b.Since.Compare(a.Since); order != 0 {
			return order
		}
		return cmp.Compare(a.Client()+a.What(), b.Client()+b.What())
	})
	return all, err
}

// Change stores what edit returns, given the table as the store has it. If another
// change gets there first, it calls edit again.
func (t *Table) Change(ctx context.Context, edit func() ([]Override, error)) error {
	return t.inTurn(ctx, func() error {
		for pause := time.Millisecond; ctx.Err() == nil; pause = min(2*pause, 50*time.Millisecond) {
			if written, err := t.attempt(ctx, edit); written || err != nil {
				return err
			}
			time.Sleep(rand.N(pause))
		}
		return ctx.Err()
	})
}

func (t *Table) attempt(ctx context.Context, edit func() ([]Override, error)) (written bool, err error) {
	if err := t.sync(ctx); err != nil {
		return false, fmt.Errorf("the store: %w", err)
	}
	changes, err := edit()
	if err != nil || len(changes) == 0 {
		return true, err
	}
	added := 0
	for i := range changes {
		if o := &changes[i]; !o.Until.IsZero() && !slices.ContainsFunc(t.Of(o.Target()), func(old *Override) bool { return old.name() == o.name() }) {
			added++
		}
	}
	if t.count+added > Max {
		if t.sweep(t.now()); t.count+added > Max {
			return false, errors.New("the store has 100,000 overrides, which is the most; lift some, or block a range in place of its addresses")
		}
	}
	if written, err = t.write(ctx, changes, 0); written && t.end-t.first > int64(2*t.count+slack) {
		t.compact(ctx)
	}
	return written, err
}

// write appends to the log, and puts what was written in the index.
func (t *Table) write(ctx context.Context, changes []Override, keepFrom int64) (bool, error) {
	now := t.now()
	for some := range slices.Chunk(changes, writeSize) {
		if t.stored != nil {
			// A new log starts at the time, so that none has the positions of an earlier one.
			change := store.OverrideChange{End: t.end, From: cmp.Or(t.end, time.Now().UnixMicro()), KeepFrom: keepFrom}
			for i := range some {
				line, _ := json.Marshal(&some[i])
				change.Lines = append(change.Lines, string(line))
				change.KeepFor = max(change.KeepFor, some[i].Until.Sub(time.UnixMicro(now)))
			}
			change.KeepFor += keepAfter
			if written, err := t.stored.WriteOverrides(ctx, change); err != nil {
				return false, fmt.Errorf("the store: %w; the change may have been made, so list the overrides", err)
			} else if !written {
				return false, nil
			}
			t.first, t.end = cmp.Or(keepFrom, t.first, change.From), change.From+int64(len(some))
		}
		for _, o := range some {
			t.put(&o, now)
		}
	}
	return true, nil
}

// compact appends the overrides again, and drops all before them. If it is cut short,
// the next change starts over.
func (t *Table) compact(ctx context.Context) {
	first, mark, live := t.first, t.end, t.all()
	for some := range slices.Chunk(live, writeSize) {
		for written := false; !written; {
			var current []Override
			for _, o := range some {
				if slices.Contains(t.Of(o.Target()), o) { // else it has changed since the mark
					current = append(current, *o)
				}
			}
			var err error
			// A log that starts elsewhere has been compacted by another, or replaced.
			if written, err = t.write(ctx, current, 0); err != nil || !written && (t.sync(ctx) != nil || t.first != first) {
				return
			}
		}
	}
	_, _ = t.write(ctx, []Override{{}}, mark) // a line that says nothing
}
