package redisstore

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/core/store"
)

const (
	// maxWaiting bounds the requests in the queue.
	maxWaiting = 50_000
	// The timeout is counted in ticks that each wait for their turn to run. A
	// flood that starves this process delays them as it delays the reply, and so
	// does not pass for an outage.
	ticksPerTimeout = 10
)

var errClosed = errors.New("the engine is closed")

// batch is the requests that travel together: in one call, or on a Cluster in
// one for each hash tag.
type batch struct {
	calls         []*call
	byTag         map[string]*call
	requests, ops int
	ticks         int

	done chan struct{}
	// err says that the calls were given up, and must not be read.
	err error
}

// lane has one batch in flight at a time, and gathers the next ones meanwhile.
// That saves Redis most of its cost per request ("Redis" in examples/bench).
//
// Unless a send can be interrupted, only a worker sends, so that no client option
// can hold up a caller. A worker that overruns the timeout is left behind, and the
// next request starts another.
type lane struct {
	send func(context.Context, []*call)
	// interrupt, if set, makes a send return at once. A request that finds the
	// lane idle then sends itself, which spares it two wake-ups of a thread.
	interrupt func()
	timeout   time.Duration
	cluster   bool

	mu       sync.Mutex
	queue    []*batch
	flying   *batch
	waiting  int
	lastSize int
	worker   *worker
	watchdog *time.Timer
	watching bool
	closed   bool
}

type worker struct {
	wake chan struct{}
	ctx  context.Context
	stop context.CancelFunc
}

// ticket is a request's place in a batch.
type ticket struct {
	batch *batch
	call  *call
	first int
}

// submit queues a request. On a Cluster its keys must have one hash tag.
func (l *lane) submit(verb store.Verb, keys []string, ops []store.Op) (ticket, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.wakeWorker()
	return l.enqueue(verb, keys, ops)
}

func (l *lane) wakeWorker() {
	if l.flying == nil && len(l.queue) > 0 && len(l.worker.wake) == 0 {
		l.worker.wake <- struct{}{}
	}
}

func (l *lane) enqueue(verb store.Verb, keys []string, ops []store.Op) (ticket, error) {
	switch {
	case l.closed:
		return ticket{}, errClosed
	case l.waiting >= maxWaiting:
		return ticket{}, store.ErrBusy
	case l.worker == nil:
		ctx, stop := context.WithCancel(context.Background())
		l.worker = &worker{wake: make(chan struct{}, 1), ctx: ctx, stop: stop}
		go l.work(l.worker)
	}
	if n := len(l.queue); n == 0 || l.queue[n-1].ops+len(ops) > store.MaxOps {
		l.queue = append(l.queue, &batch{done: make(chan struct{})})
	}
	b := l.queue[len(l.queue)-1]
	l.waiting, b.requests, b.ops = l.waiting+1, b.requests+1, b.ops+len(ops)
	c := l.callFor(b, keys)
	return ticket{b, c, c.add(verb, keys, ops)}, nil
}

func (l *lane) callFor(b *batch, keys []string) *call {
	if !l.cluster {
		if b.calls == nil {
			b.calls = []*call{newCall(max(l.lastSize, len(keys)))}
		}
		return b.calls[0]
	}
	if b.byTag == nil {
		b.byTag = map[string]*call{}
	}
	tag := tagOf(keys[0])
	if b.byTag[tag] == nil {
		b.byTag[tag] = newCall(len(keys))
		b.calls = append(b.calls, b.byTag[tag])
	}
	return b.byTag[tag]
}

// wait copies the request's answers into its ops.
func (t ticket) wait(ops []store.Op) error {
	if <-t.batch.done; t.batch.err != nil {
		return t.batch.err
	}
	return t.call.read(t.first, ops)
}

// do is submit and wait.
func (l *lane) do(verb store.Verb, keys []string, ops []store.Op) error {
	l.mu.Lock()
	alone := l.interrupt != nil && l.flying == nil && len(l.queue) == 0
	t, err := l.enqueue(verb, keys, ops)
	if alone && err == nil {
		l.fly(l.worker)
	}
	l.wakeWorker()
	l.mu.Unlock()
	if err != nil {
		return err
	}
	return t.wait(ops)
}

func (l *lane) work(w *worker) {
	for range w.wake {
		l.mu.Lock()
		for l.worker == w && l.flying == nil && len(l.queue) > 0 {
			l.fly(w)
		}
		l.mu.Unlock()
	}
}

// fly sends the first batch and releases its callers. It lets go of the lock meanwhile.
func (l *lane) fly(w *worker) {
	b := l.takeOff()
	l.mu.Unlock()
	l.send(w.ctx, b.calls)
	l.mu.Lock()
	if l.flying == b { // or it has been given up
		close(b.done)
		l.flying = nil
	}
}

func (l *lane) takeOff() *batch {
	l.flying = l.queue[0]
	l.queue = append(l.queue[:0], l.queue[1:]...)
	l.waiting, l.lastSize = l.waiting-l.flying.requests, l.flying.ops
	if !l.watching {
		l.watching, l.watchdog = true, time.AfterFunc(l.timeout/ticksPerTimeout, l.tick)
	}
	return l.flying
}

func (l *lane) tick() {
	runtime.Gosched()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.flying != nil {
		if l.flying.ticks++; l.flying.ticks > ticksPerTimeout {
			l.giveUp(fmt.Errorf("redis did not answer within %v", l.timeout))
		}
	}
	if l.watching = l.flying != nil; l.watching {
		l.watchdog.Reset(l.timeout / ticksPerTimeout)
	}
}

// giveUp fails the batch in flight and all behind it, and dismisses the worker.
func (l *lane) giveUp(err error) {
	if l.worker == nil {
		return
	}
	l.worker.stop()
	close(l.worker.wake)
	if l.interrupt != nil && !l.closed {
		l.interrupt()
	}
	for _, b := range append(l.queue, l.flying) {
		if b != nil {
			b.err = err
			close(b.done)
		}
	}
	l.worker, l.flying, l.queue, l.waiting = nil, nil, nil, 0
}

func (l *lane) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.giveUp(errClosed)
}
