package batch

import "runtime"

const (
	// maxWorkers bounds those that are sending, or still wait for a reply that was given up.
	maxWorkers = 2 * flightsIfFar
	// maxIdle workers stay, as a new goroutine has to grow its stack first.
	maxIdle = flightsIfNear
)

// launch hands the queue's batches to workers, as far as they may leave.
func (q *Batcher[Load]) launch() {
	for len(q.queue) > 0 && q.mayLeave(q.queue[0]) && q.hasWorker() {
		b := q.takeOff()
		if len(q.queue) == 0 { // or new requests would overtake those in it
			q.gathering = b
		}
		if len(q.idle) > 0 {
			q.popIdle() <- b
		} else {
			q.workers++
			go q.work(b)
		}
	}
}

func (q *Batcher[Load]) hasWorker() bool { return len(q.idle) > 0 || q.workers < maxWorkers }

// popIdle returns the inbox of the worker that became idle last.
func (q *Batcher[Load]) popIdle() chan *Batch[Load] {
	last := len(q.idle) - 1
	inbox := q.idle[last]
	q.idle = q.idle[:last]
	return inbox
}

// work sends a first batch, and then those that come to its inbox, until that is closed.
func (q *Batcher[Load]) work(b *Batch[Load]) {
	inbox := make(chan *Batch[Load], 1)
	for ; b != nil; b = <-inbox {
		q.gather(b)
		answered := q.Send(b)

		q.mu.Lock()
		q.land(b, answered)
		q.idle = append(q.idle, inbox)
		q.launch()
		stillIdle := len(inbox) == 0
		if stillIdle && (q.closed || len(q.idle) > maxIdle) {
			close(q.popIdle())
			q.workers--
		}
		q.mu.Unlock()
	}
}

// gather lets the requests that are ready to run join a batch. Under load, sending
// costs more than all else that a request does ("Redis" in examples/bench). A lone caller
// has nobody to wait for, and yielding would only wake another thread.
func (q *Batcher[Load]) gather(b *Batch[Load]) {
	if !q.lone.Load() {
		runtime.Gosched()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.gathering == b {
		q.gathering = nil
	}
}
