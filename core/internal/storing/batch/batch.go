// Package batch gathers requests for a remote server into batches, and bounds how
// long each waits. It knows nothing of what they hold. A store uses it from
// within, as redisstore and pgstore do; the engine does not.
//
// A request joins the last batch in the queue. Only a few batches are in flight at a
// time, so under load the queued ones grow, and one trip serves many requests. A
// watchdog gives up the batches that take too long.
//
// Workers send, so that nothing which a client library does can hold up a
// caller. A worker whose batch is given up goes on waiting in the background: a
// connection that is slow to open, or a server that stalls for a moment, costs a
// few requests their answer, but never the connection. When such a batch lands at
// last, its reply is there for whoever still wants it.
package batch

import (
	"context"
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
	// answersAtLaunch tells later whether the server has answered any batch meanwhile.
	answersAtLaunch int
	writtenAt       atomic.Pointer[time.Time]
	givenUp         atomic.Bool

	// ticks are the watchdog's. They count from the launch, and start again when
	// it first sees that the batch has been written.
	ticks       int
	seenWritten bool
	// watched says that it has been in flight at a tick.
	watched bool

	// done is closed when the requests stop waiting, and err says why they had to.
	done chan struct{}
	err  error
	// landed is closed when Send returns. Only a batch that is given up in flight has one.
	landed chan struct{}
}

// Writing is for the sender to call as the batch goes out on an open connection.
// It reports false if nobody waits for it any more.
func (b *Batch[Load]) Writing() bool {
	now := time.Now()
	b.writtenAt.CompareAndSwap(nil, &now)
	return !b.GivenUp()
}

// Opened returns when the batch got its first request.
func (b *Batch[Load]) Opened() time.Time { return b.opened }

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

// NeverWritten reports whether the batch was given up before it went out. It then never will.
func (b *Batch[Load]) NeverWritten() bool { return b.GivenUp() && b.writtenAt.Load() == nil }

// AwaitLanding is for a request whose wait has failed. It returns nil once the Load may be
// read after all: Send has returned, or will never be called.
func (b *Batch[Load]) AwaitLanding(ctx context.Context) error {
	if err := await(ctx, b.done); err != nil || b.landed == nil {
		return err
	}
	return await(ctx, b.landed)
}

func await(ctx context.Context, closed <-chan struct{}) error {
	select {
	case <-closed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *Batch[Load]) add(size int, fill func(*Load)) {
	b.requests++
	b.size += size
	fill(&b.Load)
}

func (b *Batch[Load]) giveUpInFlight(err error) {
	b.landed = make(chan struct{})
	b.giveUp(err)
}

func (b *Batch[Load]) giveUp(err error) {
	b.givenUp.Store(true)
	b.err = err
	close(b.done)
}
