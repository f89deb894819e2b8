// Package queue keeps waiting requests in order of arrival. It knows no store and no
// algorithm, and remembers nothing but who waits.
//
// Requests for one counter on the same terms stand in one line. Its first asks the store,
// and when that leaves, the next is called to ask for itself.
package queue

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
)

// The bounds on those who wait: in one line, and in all.
const (
	MaxPerLine = 1000
	MaxInAll   = 10_000
)

// ErrFull says that a request finds no place, as its own line is the longest.
var ErrFull = errors.New("too many requests are waiting")

// LineID names a line: a counter's hash, and the terms on which it is asked.
type LineID struct {
	Counter         uint64
	Limit, Capacity int64
}

// Request is one that wants a place.
type Request struct {
	Line LineID
	Cost int64
	// Arrival is from Queue.Arrive. A request keeps it when it moves to another line.
	Arrival uint64
	// Demands has what it is going to take from the counters that are its client's own.
	Demands []Demand
}

// Demand is units that a waiting request is going to take from a counter.
type Demand struct {
	Counter uint64
	Cost    int64
}

// Place is a request's in a line.
type Place struct {
	Request
	// Turn is signalled when the request should ask the store.
	Turn chan struct{}
	// Ousted is closed when the place has been given to a request of a shorter line.
	Ousted chan struct{}

	queue *Queue
	// line is nil once the place has been left.
	line *line
}

type line struct{ places []*Place }

// Queue has all the lines. The zero value is empty, and safe for concurrent use.
type Queue struct {
	arrivals atomic.Uint64
	// waiting is the number of places. It spares requests the lock while there are none.
	waiting atomic.Int64

	mu sync.Mutex
	// lines has those of each counter.
	lines map[uint64]map[LineID]*line
	// byLength has the same lines by their lengths, so that the longest is found at once.
	byLength map[int]map[*line]bool
	// demanded has, for each counter, the costs of the places' Demands.
	demanded map[uint64][]int64
}

// Len returns the number of requests that wait.
func (q *Queue) Len() int { return int(q.waiting.Load()) }

// Arrive returns a number that is higher than all before.
func (q *Queue) Arrive() uint64 { return q.arrivals.Add(1) }

// AnyBefore reports whether a line has a request that came before an arrival.
func (q *Queue) AnyBefore(id LineID, arrival uint64) bool {
	if q.Len() == 0 {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lines[id.Counter][id]
	return l != nil && l.places[0].Arrival < arrival
}

// Ahead is what other waiting requests are going to take first.
type Ahead struct {
	// InLine has the costs of those in front, in order.
	InLine []int64
	// Demanded has, for each counter, the costs of their Demands.
	Demanded map[uint64][]int64
}

// Join returns a place, unless worthWaiting says no; then it returns nil. That function runs
// under the lock, so that a burst of requests cannot all count on the same room. A request that
// moves gives up its old place in the same step, so that nobody behind it gets past.
func (q *Queue) Join(r Request, old *Place, worthWaiting func(Ahead) bool) (*Place, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if old != nil {
		q.remove(old)
	}
	l := q.lineOf(r.Line)
	at, _ := slices.BinarySearchFunc(l.places, r.Arrival, func(p *Place, arrival uint64) int { return cmp.Compare(p.Arrival, arrival) })
	if !worthWaiting(Ahead{InLine: costsOf(l.places[:at]), Demanded: q.demanded}) {
		return nil, nil
	}
	if len(l.places) >= MaxPerLine || q.Len() >= MaxInAll && !q.oustFromALineLongerThan(len(l.places)+1) {
		return nil, ErrFull
	}
	p := &Place{Request: r, Turn: make(chan struct{}, 1), Ousted: make(chan struct{}), queue: q, line: l}
	q.setPlaces(r.Line, l, slices.Insert(l.places, at, p))
	for _, d := range r.Demands {
		q.demanded[d.Counter] = append(q.demanded[d.Counter], d.Cost)
	}
	return p, nil
}

// IsWorthJoining returns what worthWaiting would say in Join, for a request that arrived now.
func (q *Queue) IsWorthJoining(id LineID, worthWaiting func(Ahead) bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return worthWaiting(Ahead{InLine: costsOf(q.lineOf(id).places), Demanded: q.demanded})
}

// CostsIn returns those of a line's requests, in order.
func (q *Queue) CostsIn(id LineID) []int64 {
	if q.Len() == 0 {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return costsOf(q.lineOf(id).places)
}

// lineOf returns an empty line, which is not stored, if nobody waits there.
func (q *Queue) lineOf(id LineID) *line { return cmp.Or(q.lines[id.Counter][id], new(line)) }

func costsOf(places []*Place) []int64 {
	costs := make([]int64, len(places))
	for i, p := range places {
		costs[i] = p.Cost
	}
	return costs
}

// oustFromALineLongerThan frees the newest place of the longest line, if that is long enough.
func (q *Queue) oustFromALineLongerThan(length int) bool {
	for n := MaxPerLine; n > length; n-- {
		for l := range q.byLength[n] {
			newest := l.places[n-1]
			q.remove(newest)
			close(newest.Ousted)
			return true
		}
	}
	return false
}

// remove takes a place out of its line, if it is still there. If it was the first, the next is called.
func (q *Queue) remove(p *Place) {
	l := p.line
	if l == nil {
		return
	}
	p.line = nil
	at := slices.Index(l.places, p)
	q.setPlaces(p.Line, l, slices.Delete(l.places, at, at+1))
	if at == 0 {
		l.call(1)
	}
	for _, d := range p.Demands {
		costs := q.demanded[d.Counter]
		i := slices.Index(costs, d.Cost)
		q.demanded[d.Counter] = slices.Delete(costs, i, i+1)
		if len(costs) == 1 {
			delete(q.demanded, d.Counter)
		}
	}
}

// setPlaces changes a line, and keeps the indexes in step.
func (q *Queue) setPlaces(id LineID, l *line, places []*Place) {
	if q.lines == nil {
		q.lines = map[uint64]map[LineID]*line{}
		q.byLength = map[int]map[*line]bool{}
		q.demanded = map[uint64][]int64{}
	}
	q.waiting.Add(int64(len(places) - len(l.places)))
	deleteFrom(q.byLength, len(l.places), l)
	l.places = places
	if len(places) == 0 {
		deleteFrom(q.lines, id.Counter, id)
		return
	}
	putInto(q.byLength, len(places), l, true)
	putInto(q.lines, id.Counter, id, l)
}

func putInto[Outer, Inner comparable, V any](maps map[Outer]map[Inner]V, outer Outer, inner Inner, value V) {
	if maps[outer] == nil {
		maps[outer] = map[Inner]V{}
	}
	maps[outer][inner] = value
}

func deleteFrom[Outer, Inner comparable, V any](maps map[Outer]map[Inner]V, outer Outer, inner Inner) {
	delete(maps[outer], inner)
	if len(maps[outer]) == 0 {
		delete(maps, outer)
	}
}

// Wake calls the first in each line of a counter, as units have come back.
func (q *Queue) Wake(counter uint64) {
	if q.Len() == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, l := range q.lines[counter] {
		l.call(1)
	}
}

// call lets the first n ask at once.
func (l *line) call(n int64) {
	for _, p := range l.places[:min(n, int64(len(l.places)))] {
		select {
		case p.Turn <- struct{}{}:
		default:
		}
	}
}

// IsFirst reports whether nobody is in front of the place.
func (p *Place) IsFirst() bool {
	p.queue.mu.Lock()
	defer p.queue.mu.Unlock()
	return p.line != nil && p.line.places[0] == p
}

// Leave gives up the place. A second call does nothing.
func (p *Place) Leave() { p.LeaveAndCall(0) }

// LeaveAndCall is Leave that lets the next n ask at once, and not only a new first.
func (p *Place) LeaveAndCall(n int64) {
	p.queue.mu.Lock()
	defer p.queue.mu.Unlock()
	if l := p.line; l != nil {
		p.queue.remove(p)
		l.call(n)
	}
}
