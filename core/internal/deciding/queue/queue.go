// Package queue lets requests wait for a counter in order of arrival. It calls no store.
//
// Only the first in a line asks the store. The line keeps that answer as a forecast,
// and runs the counter's algorithm over it for each request in turn. So it knows when
// the first should ask again, and can tell a newcomer at once that it would wait too long.
package queue

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

// The bounds on those who wait: for one counter, and in all.
const (
	MaxPerLine = 1000
	MaxInAll   = 10_000
)

// Queue has a line for each counter that is waited for. The zero value is empty,
// and safe for concurrent use. Times are microseconds on the engine's clock.
type Queue struct {
	waiting atomic.Int64

	mu    sync.Mutex
	lines map[uint64]*line
}

// Forecast is what the store last said of a counter.
type Forecast struct {
	// Known is false where room depends on requests that are under way.
	Known bool
	State algorithm.State
	// Skew is how far the state's clock is ahead, and At when the line can move.
	Skew, At int64
}

type line struct {
	places []*Place
	// latest is the store's word, and end what it comes to once all have passed.
	latest, end Forecast
	// stale says that end has to be worked out again.
	stale bool
}

// Place is one request's in a line.
type Place struct {
	// Turn is signalled when the request may ask the store sooner than it thought.
	Turn chan struct{}
	// Line is the hash of the counter that is waited for.
	Line uint64

	queue *Queue
	rule  algorithm.Rule
	cost  int64
	// called says that it may ask although it is not the first.
	called bool
}

// Busy reports whether anybody waits for a counter.
func (q *Queue) Busy(counter uint64) bool {
	if q.waiting.Load() == 0 {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.lines[counter] != nil
}

// Join returns a place at the end of a line, or nil if the line is full or would
// not get there by the deadline. due is when it would. first is the forecast for
// a line that is new.
func (q *Queue) Join(counter uint64, rule *algorithm.Rule, cost, now, deadline int64, first Forecast) (p *Place, due int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lines[counter]
	if l == nil {
		l = &line{latest: first, stale: true}
	}
	if l.stale {
		l.stale = false
		l.end = l.latest
		for _, ahead := range l.places {
			l.end = ahead.pass(l.end, now)
		}
	}
	p = &Place{Line: counter, queue: q, rule: *rule, cost: cost}
	end := p.pass(l.end, now)
	if end.At > deadline || len(l.places) >= MaxPerLine || q.waiting.Load() >= MaxInAll {
		return nil, end.At
	}
	if q.lines == nil {
		q.lines = map[uint64]*line{}
	}
	p.Turn = make(chan struct{}, 1)
	l.places = append(l.places, p)
	l.end = end
	q.lines[counter] = l
	q.waiting.Add(1)
	return p, end.At
}

// pass returns the forecast once the request has passed, with the time of that.
func (p *Place) pass(f Forecast, now int64) Forecast {
	f.At = max(f.At, now)
	if !f.Known {
		return f
	}
	f.State.Log = slices.Clip(f.State.Log) // others may hold the same
	out := p.rule.Algorithm.Step(&p.rule, f.State, f.At+f.Skew, p.cost)
	if !out.Allowed {
		f.At += out.Wait
		out = p.rule.Algorithm.Step(&p.rule, f.State, f.At+f.Skew, p.cost)
	}
	f.State = out.State
	return f
}

// Due reports whether it is the request's turn, and when it should then ask. If
// that is not known, it has to try from time to time.
func (p *Place) Due(now int64) (at int64, turn, known bool) {
	p.queue.mu.Lock()
	defer p.queue.mu.Unlock()
	l := p.queue.lines[p.Line]
	if p.called {
		p.called = false
		return now, true, true
	}
	if l.places[0] != p {
		return 0, false, l.latest.Known
	}
	return p.pass(l.latest, now).At, true, l.latest.Known
}

// Learn notes the store's answer to a request of the line.
func (p *Place) Learn(f Forecast) {
	p.queue.mu.Lock()
	defer p.queue.mu.Unlock()
	l := p.queue.lines[p.Line]
	l.latest = f
	l.stale = true
}

// Leave gives up the place, and lets the next n ask at once. With 0, the next
// goes by the forecast.
func (p *Place) Leave(n int64) {
	q := p.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lines[p.Line]
	first := l.places[0] == p
	l.places = slices.DeleteFunc(l.places, func(other *Place) bool { return other == p })
	l.stale = true
	q.waiting.Add(-1)
	if len(l.places) == 0 {
		delete(q.lines, p.Line)
		return
	}
	l.call(n)
	if first {
		l.places[0].signal()
	}
}

// Wake lets the first in a counter's line ask at once, as units have come back.
func (q *Queue) Wake(counter uint64) {
	if q.waiting.Load() == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if l := q.lines[counter]; l != nil {
		l.call(1)
	}
}

// call lets the first n ask at once.
func (l *line) call(n int64) {
	for _, p := range l.places[:min(n, int64(len(l.places)))] {
		p.called = true
		p.signal()
	}
}

func (p *Place) signal() {
	select {
	case p.Turn <- struct{}{}:
	default:
	}
}
