// Package batch gathers requests for a remote server into batches, and bounds how
// long each waits. It knows nothing of what they hold. A store uses it from
// within, as redisstore does; the engine does not.
//
// A request joins the last batch in the queue. Only a few batches are in flight at a
// time, so under load the queued ones grow, and one trip serves many requests. A
// watchdog gives up the batches that take too long.
//
// Workers send, so that nothing which a client library does can hold up a
// caller. A worker whose batch is given up goes on waiting in the background: a
// connection that is slow to open, or a server that stalls for a moment, costs a
// few requests their answer, but never the connection.
package batch

import (
	"errors"
	"sync/atomic"
	"time"
)

// ErrClosed fails the requests of a Batcher that is closed.
var ErrClosed = errors.New("the store is closed")

// Batch is the requests that travel together.
type Batch[Load any] struct {
	// Load is theirs to fill in Add, the sender's until it is done, and then theirs to read.
	Load Load

	requests, size int
	opened         time.Time
	// gathers says that it still takes requests after its launch; see Batcher.gather.
	gathers bool
	// answersAtLaunch tells later whether the server has answered any batch meanwhile.
	answersAtLaunch int
	writtenAt       atomic.Pointer[time.Time]
	givenUp         atomic.Bool

	// ticks are the watchdog's. They count from the launch, and start again when
	// it first sees that the batch has been written.
	ticks       int
	seenWritten bool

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

func (b *Batch[Load]) add(size int, fill func(*Load)) {
	b.requests++
	b.size += size
	fill(&b.Load)
}

func (b *Batch[Load]) giveUp(err error) {
	b.givenUp.Store(true)
	b.err = err
	close(b.done)
}
