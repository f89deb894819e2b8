// Package batch gathers requests for a remote server into batches, and bounds how
// long each waits. It knows nothing of what they hold.
//
// Only workers send, so that nothing which a client library does can hold up a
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
	ticks     int
	seen      bool
	landings  int // the Batcher's, at the launch
	writtenAt atomic.Pointer[time.Time]
	givenUp   atomic.Bool

	done chan struct{}
	err  error
}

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
	<-b.done
	return b.err
}

// WaitSince is Wait for a request that has been waiting for other batches since
// some time, which counts towards its limit.
func (b *Batch[Load]) WaitSince(began time.Time, timeout time.Duration) error {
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

	mu            sync.Mutex
	queue, flying []*Batch[Load]
	waiting       int
	idle          []chan *Batch[Load]
	workers       int
	landings      int
	// stalled says that a batch was given up, and none has been answered since.
	stalled bool
	// trip is the shortest recent time of a lone request.
	trip     time.Duration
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
	if n := len(q.queue); n == 0 || q.queue[n-1].size+size > q.MaxSize {
		q.queue = append(q.queue, &Batch[Load]{opened: time.Now(), done: make(chan struct{})})
	}
	b := q.queue[len(q.queue)-1]
	q.waiting, b.requests, b.size = q.waiting+1, b.requests+1, b.size+size
	fill(&b.Load)
	q.launch()
	if !q.watching {
		q.watching, q.watchdog = true, time.AfterFunc(q.Timeout/ticksPerTimeout, q.tick)
	}
	return b, nil
}

// launch hands the queue's batches to workers, as far as they may leave.
func (q *Batcher[Load]) launch() {
	for q.mayLeave() && (len(q.idle) > 0 || q.workers < maxWorkers) {
		if last := len(q.idle) - 1; last >= 0 {
			q.idle[last] <- q.next()
			q.idle = q.idle[:last]
		} else {
			q.workers++
			go q.work(q.next())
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

func (q *Batcher[Load]) land(b *Batch[Load], answered bool) {
	if answered {
		q.stalled = false
		q.landings++
	}
	if b.GivenUp() {
		return
	}
	q.flying = slices.DeleteFunc(q.flying, func(other *Batch[Load]) bool { return other == b })
	close(b.done)
	if written := b.writtenAt.Load(); answered && written != nil && (b.requests == 1 || q.trip == 0) {
		if trip := time.Since(*written); q.trip == 0 || trip < q.trip {
			q.trip = trip
		} else if len(q.flying) == 0 {
			q.trip += (trip - q.trip) / 16 // the server may have moved
		}
	}
}

// tick gives up the batches that have waited too long.
func (q *Batcher[Load]) tick() {
	runtime.Gosched()
	q.mu.Lock()
	defer q.mu.Unlock()
	latest := time.Now().Add(q.Timeout/ticksPerTimeout - timeoutsPerRequest*q.Timeout)
	var outage error
	q.flying = slices.DeleteFunc(q.flying, func(b *Batch[Load]) bool {
		err := q.overdue(b, b.opened.Before(latest))
		if err != nil && !errors.Is(err, store.ErrBusy) && b.landings == q.landings {
			q.stalled, outage = true, err
		}
		if err != nil {
			b.giveUp(err)
		}
		return err != nil
	})
	q.queue = slices.DeleteFunc(q.queue, func(b *Batch[Load]) bool {
		err := outage // behind a server that answers nothing, waiting is no use
		switch {
		case err != nil:
		case q.stalled && time.Since(b.opened) > q.Timeout:
			err = q.silence()
		case b.opened.Before(latest):
			err = busy(q.Timeout)
		default:
			return false
		}
		q.waiting -= b.requests
		b.giveUp(err)
		return true
	})
	q.launch()
	if q.watching = len(q.flying)+len(q.queue) > 0; q.watching {
		q.watchdog.Reset(q.Timeout / ticksPerTimeout)
	}
}

// overdue counts a tick, and returns why a batch in flight has to be given up, or nil.
func (q *Batcher[Load]) overdue(b *Batch[Load], tooOld bool) error {
	written := b.writtenAt.Load() != nil
	if written && !b.seen {
		b.seen, b.ticks = true, 0
	}
	switch b.ticks++; {
	case b.ticks > ticksPerTimeout && (written || q.stalled):
		return q.silence()
	case !tooOld:
		return nil
	case b.ticks > ticksPerTimeout && b.landings == q.landings:
		return fmt.Errorf("no connection was ready within %v", timeoutsPerRequest*q.Timeout)
	default:
		return busy(q.Timeout)
	}
}

func (q *Batcher[Load]) silence() error {
	return fmt.Errorf("the server did not answer within %v", q.Timeout)
}

func busy(timeout time.Duration) error {
	return fmt.Errorf("%w: one has waited for %v", store.ErrBusy, timeoutsPerRequest*timeout)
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
