// Package batch gathers requests for a remote server into batches, and bounds how
// long each waits. It knows nothing of what they hold.
//
// Workers send, so that nothing which a client library does can hold up a
// caller. A worker whose batch is given up goes on waiting in the background: a
// connection that is slow to open, or a server that stalls for a moment, costs a
// few requests their answer, but never the connection.
package batch

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/store"
)

const (
	// maxWaiting bounds the requests in the queue.
	maxWaiting = 50_000
	// A request waits for at most this many timeouts, queue and connecting included.
	timeoutsPerRequest = 4
	// The timeout is counted in ticks that each wait for their turn to run. A
	// flood that starves this process delays them as it delays the reply, and so
	// does not pass for an outage.
	ticksPerTimeout = 10

	// A server that is near is the bottleneck, and does best with few and large
	// batches. For one that is far, a request should not wait for another's trip
	// ("Redis" in examples/bench).
	flightsIfNear, flightsIfFar = 2, 16
	farFrom                     = 500 * time.Microsecond
	// maxWorkers bounds those that are sending, or still wait for a reply that was given up.
	maxWorkers = 2 * flightsIfFar
)

// ErrClosed fails the requests of a Batcher that is closed.
var ErrClosed = errors.New("the store is closed")

// Batch is the requests that travel together.
type Batch[Load any] struct {
	// Load is theirs to fill in Add, the sender's until it is done, and then theirs to read.
	Load Load

	requests, size int
	opened         time.Time
	// ticks count from the launch, and again from when the batch was written.
	ticks         int
	seen, gathers bool
	landings      int // the Batcher's, at the launch
	writtenAt     atomic.Pointer[time.Time]
	givenUp       atomic.Bool

	// sender is set if the batch's one request sends it itself, by the deadline.
	sender   *Batcher[Load]
	deadline time.Time

	done chan struct{}
	err  error
}

// Deadline returns the time by which Send has to return, if there is one.
func (b *Batch[Load]) Deadline() (time.Time, bool) { return b.deadline, b.sender != nil }

// Writing is for the sender to call as the batch goes out on an open connection.
// It reports false if nobody waits for it any more.
func (b *Batch[Load]) Writing() bool {
	now := time.Now()
	b.writtenAt.CompareAndSwap(nil, &now)
	return !b.GivenUp()
}

// GivenUp reports whether the batch's requests have stopped waiting.
func (b *Batch[Load]) GivenUp() bool { return b.givenUp.Load() }

// Wait returns nil once the batch has been sent and its Load may be read.
func (b *Batch[Load]) Wait() error {
	if b.sender != nil {
		b.sender.sendAlone(b)
	}
	<-b.done
	return b.err
}

// WaitSince is Wait for a request that has been waiting for other batches since
// some time, which counts towards its limit.
func (b *Batch[Load]) WaitSince(began time.Time, timeout time.Duration) error {
	if b.sender != nil {
		return b.Wait()
	}
	limit := time.NewTimer(time.Until(began.Add(timeoutsPerRequest * timeout)))
	defer limit.Stop()
	select {
	case <-b.done:
		return b.err
	case <-limit.C:
		return busy(timeout)
	}
}

func (b *Batch[Load]) giveUp(err error) {
	b.givenUp.Store(true)
	b.err = err
	close(b.done)
}

// Batcher serves one server. Set its exported fields before the first Add.
type Batcher[Load any] struct {
	// Send sends a batch, and reports whether the server answered. It may take long.
	Send func(*Batch[Load]) (answered bool)
	// Timeout is how long the server may take to answer.
	Timeout time.Duration
	// MaxSize bounds the sum of the sizes in a batch.
	MaxSize int
	// KeepsDeadlines says that Send does, so that a lone request can call it itself.
	KeepsDeadlines bool

	mu            sync.Mutex
	queue, flying []*Batch[Load]
	// gathering is launched, but takes requests until its worker starts. That is
	// done while the batcher is crowded: the latest batch to land had company.
	gathering *Batch[Load]
	crowded   bool
	waiting   int
	idle      []chan *Batch[Load]
	workers   int
	landings  int
	// stalled says that a batch was given up, and none has been answered since.
	stalled bool
	// trip is the shortest recent time of a lone request.
	trip time.Duration
	// alone is when the latest of some requests that each had the server to themselves began, and lone their number.
	alone    time.Time
	lone     int
	watchdog *time.Timer
	watching bool
	closed   bool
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
	if b := q.gathering; b != nil && b.size+size <= q.MaxSize && !b.GivenUp() {
		q.lone, b.requests, b.size = 0, b.requests+1, b.size+size
		fill(&b.Load)
		return b, nil
	}
	if n := len(q.queue); n == 0 || q.queue[n-1].size+size > q.MaxSize {
		q.queue = append(q.queue, &Batch[Load]{opened: time.Now(), done: make(chan struct{})})
	}
	b := q.queue[len(q.queue)-1]
	q.waiting, b.requests, b.size = q.waiting+1, b.requests+1, b.size+size
	fill(&b.Load)
	if len(q.flying)+len(q.queue) > 1 || b.requests > 1 {
		q.lone = 0
	} else if q.isAlone(b) {
		b.sender, b.deadline = q, b.opened.Add(q.Timeout*3/2)
		q.next()
	}
	q.launch()
	if !q.watching {
		q.watching, q.watchdog = true, time.AfterFunc(q.Timeout/ticksPerTimeout, q.tick)
	}
	return b, nil
}

// isAlone reports whether a request should do without a worker, whose waking takes as
// long as a near server does ("Redis, 1 at a time" in examples/bench). That is so in a
// steady row of lone requests, which also shows that a connection is open.
func (q *Batcher[Load]) isAlone(b *Batch[Load]) bool {
	const row, gap = 8, 20 * time.Millisecond
	if q.lone++; b.opened.Sub(q.alone) > gap || q.stalled {
		q.lone = 0
	}
	q.alone = b.opened
	return q.KeepsDeadlines && q.lone > row && q.trip <= farFrom
}

// sendAlone leaves it to the watchdog to call a silence an outage: its deadline may
// have passed only because this process was starved.
func (q *Batcher[Load]) sendAlone(b *Batch[Load]) {
	answered := q.Send(b)
	q.mu.Lock()
	defer q.mu.Unlock()
	if !answered && !b.GivenUp() && !time.Now().Before(b.deadline) {
		b.err = fmt.Errorf("%w: this process was too busy to read the answer", store.ErrBusy)
	}
	q.land(b, answered)
	q.launch()
}

// launch hands the queue's batches to workers, as far as they may leave.
func (q *Batcher[Load]) launch() {
	for q.mayLeave() && (len(q.idle) > 0 || q.workers < maxWorkers) {
		b := q.next()
		if b.gathers = q.crowded && len(q.queue) == 0; b.gathers {
			q.gathering = b
		}
		if last := len(q.idle) - 1; last >= 0 {
			q.idle[last] <- b
			q.idle = q.idle[:last]
		} else {
			q.workers++
			go q.work(b)
		}
	}
}

func (q *Batcher[Load]) mayLeave() bool {
	return len(q.queue) > 0 && (len(q.flying) < flightsIfNear || q.trip > farFrom && len(q.flying) < flightsIfFar)
}

func (q *Batcher[Load]) next() *Batch[Load] {
	b := q.queue[0]
	q.queue, q.flying = slices.Delete(q.queue, 0, 1), append(q.flying, b)
	q.waiting, b.landings = q.waiting-b.requests, q.landings
	return b
}

func (q *Batcher[Load]) work(b *Batch[Load]) {
	for inbox := make(chan *Batch[Load], 1); b != nil; b = <-inbox {
		if b.gathers {
			q.gather(b)
		}
		answered := q.Send(b)
		q.mu.Lock()
		q.land(b, answered)
		q.idle = append(q.idle, inbox)
		// A few stay, as a new goroutine has to grow its stack first.
		if q.launch(); len(inbox) == 0 && (q.closed || len(q.idle) > flightsIfNear) {
			close(inbox)
			q.idle, q.workers = q.idle[:len(q.idle)-1], q.workers-1
		}
		q.mu.Unlock()
	}
}

// gather lets the requests that are ready to run join a batch. Under load, sending
// costs more than all else that a request does ("Redis" in examples/bench).
func (q *Batcher[Load]) gather(b *Batch[Load]) {
	runtime.Gosched()
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.gathering == b {
		q.gathering = nil
	}
}

func (q *Batcher[Load]) land(b *Batch[Load], answered bool) {
	if answered {
		q.stalled = false
		q.landings++
	} else {
		q.lone = 0
	}
	if b.GivenUp() {
		return
	}
	q.flying = slices.DeleteFunc(q.flying, func(other *Batch[Load]) bool { return other == b })
	q.crowded = b.requests > 1 || len(q.flying)+len(q.queue) > 0
	close(b.done)
	if written := b.writtenAt.Load(); answered && written != nil && (b.requests == 1 || q.trip == 0) {
		if trip := time.Since(*written); q.trip == 0 || trip < q.trip {
			q.trip = trip
		} else if len(q.flying) == 0 {
			q.trip += (trip - q.trip) / 16 // the server may have moved
		}
	}
}

// Close fails all requests, and ends the workers as they become free.
func (q *Batcher[Load]) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, b := range slices.Concat(q.flying, q.queue) {
		b.giveUp(ErrClosed)
	}
	for _, inbox := range q.idle {
		close(inbox)
	}
	q.closed, q.flying, q.queue, q.idle = true, nil, nil, nil
}
