package sender

import (
	"errors"
	"slices"
	"time"
)

// turn is the end of one step, for all who wait for it.
type turn struct {
	done chan struct{}
	outcome
}

// Patience is how long a request goes on delivering before it asks the store. It is short,
// as a request may deliver twice: first its leases, and then its backlog.
func (s *Sender) Patience() time.Duration { return s.store.Timeout() / 2 }

// Deliver sends the jobs' ops in the caller's time, until each has no more or has failed.
// It starts no step after maxSteps, or once the patience is over. It returns each job's
// failure, or nil.
//
// Where somebody else is sending a job, it waits for that step in place of making one.
// So a hundred requests for one counter cost the store no more than one does.
func (s *Sender) Deliver(jobs []Job, maxSteps int, patience time.Duration) []error {
	failures := make([]error, len(jobs))
	open := slices.Clone(jobs) // a job that is over becomes nil
	deadline := time.Now().Add(patience)
	for range maxSteps {
		turns, own := s.takeTurns(open)
		s.send(own, s.store.Revive)

		anyMore := false
		for i, turn := range turns {
			if turn == nil {
				continue
			}
			<-turn.done
			failures[i] = turn.err
			// Where a worker has not even tried, a request may.
			if turn.more && (turn.err == nil || errors.Is(turn.err, errNotTried)) {
				anyMore = true
			} else {
				open[i] = nil
			}
		}
		if !anyMore || time.Now().After(deadline) {
			break
		}
	}
	return failures
}

// takeTurns returns the turn of each job that is not nil, and the jobs that nobody else is sending.
func (s *Sender) takeTurns(jobs []Job) (turns []*turn, own []Job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	turns = make([]*turn, len(jobs))
	for i, job := range jobs {
		if job == nil {
			continue
		}
		t := job.ticket()
		if !t.sending {
			t.leaveLane()
			t.sending = true
			own = append(own, job)
		}
		if t.turn == nil {
			t.turn = &turn{done: make(chan struct{})}
		}
		turns[i] = t.turn
	}
	return turns, own
}
