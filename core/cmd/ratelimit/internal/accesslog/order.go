package accesslog

import (
	"cmp"
	"container/heap"
	"errors"
	"fmt"
	"io"
	"slices"
)

// A line may be this far from its place in time, in lines and in bytes.
const maxHeld, maxHeldBytes = 1 << 15, 32 << 20

// Summary is what Read could not use.
type Summary struct {
	Unreadable      int
	FirstUnreadable *Unreadable
	Reasons         map[string]int
}

// Read merges the logs by time and calls visit for each request. It corrects
// lines that are slightly out of order. The entry is valid only during the call.
func Read(sources []Source, format Format, visit func(*Entry)) (summary Summary, err error) {
	var files, active []*file
	for _, s := range sources {
		f, err := open(s, format)
		if err != nil {
			return summary, err
		}
		switch err := f.advance(); {
		case err == nil:
			active = append(active, f)
		case !errors.Is(err, io.EOF):
			return summary, err
		case f.first != nil:
			return summary, fmt.Errorf("%s has no readable line. Line %d is %q: %s. The formats are %s", f.name, f.first.Line, f.first.Text, f.first.Reason, Formats)
		}
		files = append(files, f)
	}
	if len(active) == 0 {
		return summary, fmt.Errorf("the log is empty; give one with requests. The formats are %s", Formats)
	}
	if err := merge(active, visit); err != nil {
		return summary, err
	}
	for _, f := range files {
		summary.FirstUnreadable = cmp.Or(summary.FirstUnreadable, f.first)
		for reason, n := range f.reasons {
			if summary.Reasons == nil {
				summary.Reasons = map[string]int{}
			}
			summary.Unreadable += n
			summary.Reasons[reason] += n
		}
	}
	return summary, nil
}

// merge keeps the files in the order of their next entries, and takes from the first.
func merge(files []*file, visit func(*Entry)) error {
	byHead := func(a, b *file) int { return cmp.Compare(a.head.Time, b.head.Time) }
	slices.SortStableFunc(files, byHead)
	q := &queue{ring: make([]held, maxHeld)}
	for len(files) > 0 {
		f := files[0]
		for q.len() == maxHeld || q.bytes > maxHeldBytes {
			q.pop(visit)
		}
		q.push(&f.head, f.size)
		switch err := f.advance(); {
		case errors.Is(err, io.EOF):
			files = files[1:]
		case err != nil:
			return err
		default:
			at, _ := slices.BinarySearchFunc(files[1:], f, byHead)
			copy(files, files[1:at+1])
			files[at] = f
		}
	}
	for q.len() > 0 {
		q.pop(visit)
	}
	return nil
}

type held struct {
	Entry
	size, arrival int
}

// queue gives up its earliest entry. Those that come in order, nearly all, pass
// through a ring, and only the others pay for a heap.
type queue struct {
	ring            []held
	first, count    int
	late            lateHeap
	bytes, arrivals int
}

func (q *queue) len() int { return q.count + len(q.late) }

func (q *queue) push(e *Entry, size int) {
	q.bytes += size
	q.arrivals++
	if q.count > 0 && e.Time < q.ring[(q.first+q.count-1)%maxHeld].Time {
		heap.Push(&q.late, &held{*e, size, q.arrivals})
		return
	}
	q.ring[(q.first+q.count)%maxHeld] = held{*e, size, q.arrivals}
	q.count++
}

func (q *queue) pop(visit func(*Entry)) {
	next := &q.ring[q.first]
	if len(q.late) > 0 && (q.count == 0 || q.late[0].before(next)) {
		next = q.late[0]
		heap.Pop(&q.late)
	} else {
		q.first = (q.first + 1) % maxHeld
		q.count--
	}
	q.bytes -= next.size
	visit(&next.Entry)
	*next = held{}
}

func (h *held) before(other *held) bool {
	return h.Time < other.Time || h.Time == other.Time && h.arrival < other.arrival
}

type lateHeap []*held

func (h lateHeap) Len() int           { return len(h) }
func (h lateHeap) Less(i, j int) bool { return h[i].before(h[j]) }
func (h lateHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *lateHeap) Push(x any)        { *h = append(*h, x.(*held)) }

// Pop returns nothing, as the queue has read the entry already.
func (h *lateHeap) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}
