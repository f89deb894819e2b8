package batch

import (
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/core/store"
)

// Waking a worker takes as long as a near server does ("Redis, 1 at a time" in
// examples/bench). So in a steady streak of requests that each have the server to
// themselves, a request sends its batch itself. The streak also shows that a
// connection is open, so that sending cannot hang in dialling one.

const (
	minStreak = 8
	maxGap    = 20 * time.Millisecond
)

// streak is the latest requests in a row that were alone.
type streak struct {
	length int
	last   time.Time
}

func (s *streak) end() { s.length = 0 }

func (s *streak) extend(at time.Time) {
	s.length++
	if at.Sub(s.last) > maxGap {
		s.end()
	}
	s.last = at
}

// maySendItself notes a request that has just been added to a batch, and reports
// whether it should do without a worker.
func (q *Batcher[Load]) maySendItself(b *Batch[Load]) bool {
	alone := b.requests == 1 && q.underWay() == 1
	if !alone || q.stalled {
		q.streak.end()
		return false
	}
	q.streak.extend(b.opened)
	return q.KeepsDeadlines && q.streak.length > minStreak && q.trip <= farFrom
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
