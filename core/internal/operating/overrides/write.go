package overrides

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/store"
)

// A change is written only onto the end of the log that its writer has read. If another
// writer got there first, it reads on and tries again, so that no change is lost.

const (
	// Max is the most overrides that a store holds.
	Max = 100_000

	// The log is compacted once it has this many lines more than twice the overrides.
	slack = 1000
	// linesPerWrite keeps each call to the store short.
	linesPerWrite = 1000
	// keepAfter covers the difference between the clocks that share a log.
	keepAfter = time.Minute
	// longestPause is between two attempts at a change.
	longestPause = 50 * time.Millisecond
)

// Change stores what edit returns, given the table as the store has it. If another
// change gets there first, it calls edit again. After an error of edit's it stores nothing.
func (t *Table) Change(ctx context.Context, edit func() ([]api.Override, error)) error {
	return t.inTurn(ctx, func() error {
		for pause := time.Millisecond; ctx.Err() == nil; pause = min(2*pause, longestPause) {
			if done, err := t.attempt(ctx, edit); done || err != nil {
				return err
			}
			time.Sleep(rand.N(pause))
		}
		return ctx.Err()
	})
}

func (t *Table) attempt(ctx context.Context, edit func() ([]api.Override, error)) (done bool, err error) {
	if err := t.sync(ctx); err != nil {
		return false, fmt.Errorf("the store: %w", err)
	}
	// A line that lifts an override means nothing to others unless that is in the log.
	if done, err := t.writeBack(ctx); !done {
		return false, err
	}
	changes, err := edit()
	if err != nil || len(changes) == 0 {
		return true, err
	}
	if err := t.makeRoom(changes); err != nil {
		return false, err
	}
	written, err := t.write(ctx, linesFor(changes), 0)
	if !written {
		return false, err
	}
	t.Follow() // so that this server writes the change back, should the store lose it
	if t.end-t.first > int64(2*t.count+slack) {
		t.compact(ctx)
	}
	return true, nil
}

func (t *Table) makeRoom(changes []api.Override) error {
	added := 0
	for i := range changes {
		if o := &changes[i]; !o.Until.IsZero() && t.like(o) == nil {
			added++
		}
	}
	if t.count+added > Max {
		t.sweep(t.now())
	}
	if t.count+added > Max {
		return errors.New("the store has 100,000 overrides, which is the most; lift some, or block a range in place of its addresses")
	}
	return nil
}

func linesFor(changes []api.Override) []line {
	lines := make([]line, len(changes))
	for i := range changes {
		lines[i].Override = changes[i]
	}
	return lines
}

// writeBack appends what the store has lost. It reports false if another writer got there first.
func (t *Table) writeBack(ctx context.Context) (done bool, err error) {
	var lines []line
	for id := range t.unsaved {
		lines = append(lines, t.linesOf(id, t.now())...)
	}
	done, err = t.write(ctx, lines, 0)
	if done {
		clear(t.unsaved)
	}
	return done, err
}

// write appends to the log, and puts what was written in the index. It reports false
// if another writer got there first. keepFrom, if not zero, drops the lines before it.
func (t *Table) write(ctx context.Context, lines []line, keepFrom int64) (written bool, err error) {
	now := t.now()
	for some := range slices.Chunk(lines, linesPerWrite) {
		if t.stored != nil {
			if written, err := t.appendToLog(ctx, some, keepFrom, now); !written {
				return false, err
			}
		}
		for _, l := range some {
			t.apply(l, now)
		}
	}
	return true, nil
}

func (t *Table) appendToLog(ctx context.Context, lines []line, keepFrom, now int64) (written bool, err error) {
	// A new log starts at the time, so that none has the positions of an earlier one.
	change := store.OverrideChange{End: t.end, From: cmp.Or(t.end, time.Now().UnixMicro()), KeepFrom: keepFrom}
	for i := range lines {
		change.Lines = append(change.Lines, lines[i].text())
		until := cmp.Or(lines[i].EndedUntil, lines[i].Until)
		change.KeepFor = max(change.KeepFor, until.Sub(time.UnixMicro(now)))
	}
	change.KeepFor += keepAfter

	written, err = t.stored.WriteOverrides(ctx, change)
	if err != nil {
		return false, fmt.Errorf("the store: %w; the change may have been made, so list the overrides", err)
	}
	if written {
		t.first = cmp.Or(keepFrom, t.first, change.From)
		t.end = change.From + int64(len(lines))
		t.last = change.Lines[len(lines)-1]
	}
	return written, nil
}

// compact appends the overrides again, and drops all before them. If it is cut short,
// the next change starts over.
func (t *Table) compact(ctx context.Context) {
	keepFrom := t.end
	for some := range slices.Chunk(t.all(), linesPerWrite) {
		if !t.writeAgain(ctx, some) {
			return
		}
	}
	emptyLine := []line{{}}
	_, _ = t.write(ctx, emptyLine, keepFrom) // a failure is a compaction cut short
}

// writeAgain appends those of the overrides that have not changed, and reports whether it has.
func (t *Table) writeAgain(ctx context.Context, some []*api.Override) bool {
	first := t.first
	for {
		var unchanged []api.Override
		for _, o := range some {
			if slices.Contains(t.Of(TargetOf(o)), o) {
				unchanged = append(unchanged, *o)
			}
		}
		written, err := t.write(ctx, linesFor(unchanged), 0)
		if written || err != nil {
			return written
		}
		// A log that starts elsewhere has been compacted by another, or replaced.
		if t.sync(ctx) != nil || t.first != first {
			return false
		}
	}
}
