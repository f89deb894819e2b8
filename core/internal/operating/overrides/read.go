package overrides

import (
	"cmp"
	"context"
)

// position is how far a log has been read.
type position struct {
	// first is the position of the log's first line, and end that after the last one read.
	first, end int64
	// last is the text of that line.
	last string
}

// reading is one pass through the log.
type reading struct {
	*history
	*position
	// compacted says that it has met the end of a compaction.
	compacted bool
}

// read pages through the log to its end. If the log does not go on where the table left
// off, it has been compacted, rolled back or replaced. It is then read whole into another
// history, so that no override lapses meanwhile.
func (t *Table) read(ctx context.Context, now int64) error {
	r := reading{history: &t.history, position: &t.position}
	for {
		page, err := t.stored.ReadOverrides(ctx, r.end)
		if err != nil {
			return err
		}
		rewritten := page.Previous != "" && page.Previous != r.last
		if rewritten || page.From != r.end {
			r = reading{history: new(history), position: new(position)}
			r.init()
		}
		if rewritten {
			continue // from the start
		}

		for _, text := range page.Lines {
			r.add(text, now)
		}
		r.end = page.From + int64(len(page.Lines))
		r.first = cmp.Or(page.First, min(r.first, r.end))
		if r.end >= page.End {
			break
		}
	}
	if r.history != &t.history {
		t.adopt(r, now)
	}
	return nil
}

func (r *reading) add(text string, now int64) {
	r.last = text
	l, err := parseLine(text)
	if err != nil { // it is a later release's
		return
	}
	r.compacted = r.compacted || l.endsCompaction()
	r.apply(l, now)
}

// adopt takes over a whole reading, together with what the store has lost.
func (t *Table) adopt(r reading, now int64) {
	compactedSince := r.compacted && t.end != 0 && r.first >= t.end
	if compactedSince {
		r.addLifted(&t.history, now)
	} else if lost := r.addLost(&t.history, now); lost > 0 && len(t.unsaved) == 0 {
		t.observer.Lost(lost)
	}
	t.takeOver(r.history)
	t.position = *r.position
}
