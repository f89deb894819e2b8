// Package sender brings a shared store up to date in the background: it delivers the
// backlog, and renews and frees leases.
//
// Its work comes as jobs, one for each counter that is behind. A job hands out one op at
// a time, and hears what became of it before it hands out the next. Workers put the ops
// of many jobs into one call. A job whose op fails is parked until its shard is well
// again, which the sender finds out by probing.
//
// A request that needs a counter to be up to date does not wait for the workers: it
// sends that job's ops itself, with [Sender.Deliver].
package sender

import (
	"context"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/breaker"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/store"
)

const (
	// Requests share the store's connections with at most maxWorkers calls of callSize
	// ops, which Redis runs in some tens of milliseconds.
	maxWorkers = 2
	callSize   = 512

	// lookEvery is how often the parked jobs and the store's health are looked at.
	lookEvery = 100 * time.Millisecond
	// lateFor is how long a late reply is waited for, beyond the store's timeout.
	lateFor = 10 * time.Second
)

// Job is what one counter has yet to send. Its type embeds a Ticket. The sender calls
// its methods under no lock, and one at a time.
type Job interface {
	// Next returns the next op if the state is Ready. Note then has to follow.
	Next() (store.Verb, store.Op, State)
	// Note takes in the op's answer or its Err, and reports whether there may be another.
	Note(op *store.Op) (more bool)

	ticket() *Ticket
}

// State says whether a job has an op to send.
type State uint8

// The states.
const (
	Ready State = iota
	Later       // it waits for another job, and is to be asked again soon
	Done        // until it is queued again
)

// Sender is safe for concurrent use. It runs no goroutine while all is well and nothing is queued.
type Sender struct {
	store *guard.Store
	// ctx ends with Stop.
	ctx  context.Context
	stop context.CancelFunc
	work sync.WaitGroup

	mu       sync.Mutex
	lanes    lanes
	workers  int
	watching bool
	// awaited is the number of late replies that have yet to come.
	awaited int
}

// New returns a sender without jobs.
func New(to *guard.Store) *Sender {
	s := &Sender{store: to, lanes: lanes{}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

func (s *Sender) running() bool { return s.ctx.Err() == nil }

// Stopped is closed by Stop.
func (s *Sender) Stopped() <-chan struct{} { return s.ctx.Done() }

// Queue says that jobs may have something to send.
func (s *Sender) Queue(jobs ...Job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, job := range jobs {
		switch t := job.ticket(); {
		case t.sending:
			t.changed = true
		case t.lane == nil:
			s.lanes.push(job, notParked)
			s.startWorker()
		}
	}
}

// Remove takes a job that has nothing more to send out of the queue.
func (s *Sender) Remove(job Job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	job.ticket().leaveLane()
}

func (s *Sender) startWorker() {
	if s.running() && s.workers < maxWorkers {
		s.workers++
		s.work.Go(s.sendQueued)
	}
}

// sendQueued is a worker. It ends when only parked jobs are left.
func (s *Sender) sendQueued() {
	for jobs := s.takeQueued(); len(jobs) > 0; jobs = s.takeQueued() {
		s.send(jobs, s.failIfDown)
	}
}

func (s *Sender) takeQueued() (jobs []Job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running() {
		jobs = s.lanes.take(callSize)
	}
	switch len(jobs) {
	case 0:
		s.workers--
	case callSize:
		s.startWorker()
	}
	return jobs
}

// Watch has the store probed for as long as it is down or full.
func (s *Sender) Watch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startWatching()
}

func (s *Sender) startWatching() {
	if s.running() && !s.watching {
		s.watching = true
		s.work.Go(s.watch)
	}
}

func (s *Sender) watch() {
	tick := time.Tick(lookEvery)
	for s.look() {
		select {
		case <-s.ctx.Done():
			return
		case <-tick:
		}
	}
}

// look probes the store, and lets the parked jobs of healthy shards go. It reports whether
// there is any need to look again.
func (s *Sender) look() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	healthy := s.store.Healthy()
	if !healthy {
		s.work.Go(func() { s.store.Probe(breaker.ProbeEvery) })
	}
	if s.lanes.reopen(s.mayRetry) {
		s.startWorker()
	}
	s.watching = !healthy || s.lanes.anyParked()
	return s.watching
}

// mayRetry reports whether a shard's jobs have been parked for long enough. A full shard
// may still take the ops that add nothing to it.
func (s *Sender) mayRetry(shard int, parkedFor time.Duration) bool {
	if shard == untilNextLook {
		return true
	}
	condition := s.store.ConditionOf(shard)
	return condition == breaker.Up || condition == breaker.Full && parkedFor >= breaker.ProbeEvery
}

// Await calls replied, in the background, with the result of a late op's Await.
func (s *Sender) Await(late *store.Late, replied func(stamp int64, err error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.running() {
		return
	}
	s.awaited++
	s.work.Go(func() {
		ctx, cancel := context.WithTimeout(s.ctx, s.store.Timeout()+lateFor)
		defer cancel()
		replied(late.Await(ctx))

		s.mu.Lock()
		defer s.mu.Unlock()
		s.awaited--
	})
}
