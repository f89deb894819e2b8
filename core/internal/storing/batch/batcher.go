package batch

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/store"
)

const (
	// maxWaiting bounds the requests in the queue.
	maxWaiting = 50_000

	// A server that is near is the bottleneck, and does best with few and large
	// batches. For one that is far, a request should not wait for another's trip
	// ("Redis" in examples/bench).
	flightsIfNear = 2
	flightsIfFar  = 16
	farFrom       = 500 * time.Microsecond
)

// Batcher serves one server. Set its exported fields before the first Add.
type Batcher[Load any] struct {
	// Send sends a batch, and reports whether the server answered. It may take long.
	Send func(*Batch[Load]) (answered bool)
	// Timeout is how long the server may take to answer.
	Timeout time.Duration
	// MaxSize bounds the sum of the sizes in a batch.
	MaxSize int
	// MaxFlights, if it is not zero, bounds the batches in flight, however far the server is.
	MaxFlights int
	// Costly is for a server on which a batch costs much, whatever its size. One then waits while a
	// larger one is in flight, for at most a tenth of the timeout ("PostgreSQL" in examples/bench).
	Costly bool
	// Starved, if it is not nil, is asked about a batch that is overdue. It returns an error if
	// that may be waiting for a connection which others use. The batch then gets all of a
	// request's time, and fails with that error.
	Starved func() error

	mu     sync.Mutex
	closed bool

	queue, flying []*Batch[Load]
	// waiting is the number of requests in the queue.
	waiting int
	// gathering is launched, but takes requests until its worker starts. It may be nil.
	gathering *Batch[Load]
	// lone says that the latest batch to land had one request, and no other was under way.
	lone atomic.Bool

	// idle has the inbox of each worker that has nothing to send.
	idle    []chan *Batch[Load]
	workers int

	// answers counts the batches that the server has answered.
	answers int
	// stalled says that a batch was given up, and none has been answered since.
	stalled bool
	// trip is the shortest recent time of a lone request.
	trip time.Duration
	// watchdog is nil while there is no batch to watch.
	watchdog *time.Timer
}

// Add has fill put a request of some size into a batch, under a lock.
func (q *Batcher[Load]) Add(size int, fill func(*Load)) (*Batch[Load], error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed:
		return nil, ErrClosed
	case q.waiting >= maxWaiting:
		return nil, store.ErrBusy
	}
	if b := q.gathering; b != nil && q.hasRoom(b, size) && !b.GivenUp() {
		b.add(size, fill)
		return b, nil
	}

	b := q.lastWithRoom(size)
	b.add(size, fill)
	q.waiting++
	q.launch()
	if q.watchdog == nil {
		q.watchdog = time.AfterFunc(q.Timeout/ticksPerTimeout, q.tick)
	}
	return b, nil
}

func (q *Batcher[Load]) hasRoom(b *Batch[Load], size int) bool { return b.size+size <= q.MaxSize }

// lastWithRoom returns the queue's last batch, which it opens if need be.
func (q *Batcher[Load]) lastWithRoom(size int) *Batch[Load] {
	if n := len(q.queue); n == 0 || !q.hasRoom(q.queue[n-1], size) {
		q.queue = append(q.queue, &Batch[Load]{opened: time.Now(), done: make(chan struct{})})
	}
	return q.queue[len(q.queue)-1]
}

// underWay returns the number of batches that are queued or in flight.
func (q *Batcher[Load]) underWay() int { return len(q.queue) + len(q.flying) }

// mayLeave reports whether the queue's first batch may join those in flight.
func (q *Batcher[Load]) mayLeave(b *Batch[Load]) bool {
	isLarger := func(other *Batch[Load]) bool { return other.size > b.size && !other.watched }
	if q.Costly && slices.ContainsFunc(q.flying, isLarger) {
		return false
	}
	flights := flightsIfNear
	if q.trip > farFrom {
		flights = flightsIfFar
	}
	return len(q.flying) < min(flights, cmp.Or(q.MaxFlights, flights))
}

// takeOff moves the queue's first batch to those in flight.
func (q *Batcher[Load]) takeOff() *Batch[Load] {
	b := q.queue[0]
	q.queue = slices.Delete(q.queue, 0, 1)
	q.waiting -= b.requests
	q.flying = append(q.flying, b)
	b.answersAtLaunch = q.answers
	return b
}

// land wakes the requests of a batch whose Send has returned.
func (q *Batcher[Load]) land(b *Batch[Load], answered bool) {
	if answered {
		q.stalled = false
		q.answers++
	}
	if b.GivenUp() {
		close(b.landed)
		return
	}
	q.flying = slices.DeleteFunc(q.flying, func(other *Batch[Load]) bool { return other == b })
	close(b.done)
	q.lone.Store(b.requests == 1 && q.underWay() == 0)
	if answered {
		q.measureTrip(b)
	}
}

// measureTrip learns how far away the server is. It prefers batches of one request,
// as a large one also takes the server longer.
func (q *Batcher[Load]) measureTrip(b *Batch[Load]) {
	written := b.writtenAt.Load()
	unmeasured := q.trip == 0
	if written == nil || b.requests > 1 && !unmeasured {
		return
	}
	trip := time.Since(*written)
	if unmeasured || trip < q.trip {
		q.trip = trip
	} else if len(q.flying) == 0 {
		q.trip += (trip - q.trip) / 16 // the server may have moved
	}
}

// Close fails all requests, and ends the workers as they become free.
func (q *Batcher[Load]) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	for _, b := range q.flying {
		b.giveUpInFlight(ErrClosed)
	}
	for _, b := range q.queue {
		b.giveUp(ErrClosed)
	}
	q.flying = nil
	q.queue = nil
	for _, inbox := range q.idle {
		close(inbox)
	}
	q.idle = nil
}
