package sender

import "time"

// Drain returns when all has been sent, or at the deadline. A store that is down is tried at
// once, and then as often as ever, as it may be back in a moment.
func (s *Sender) Drain(deadline time.Time) {
	if s.hasJobs() {
		s.work.Go(func() { s.store.Probe(0) })
	}
	for s.hasJobs() && time.Now().Before(deadline) {
		time.Sleep(time.Millisecond)
	}
}

func (s *Sender) hasJobs() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.workers > 0 || s.awaited > 0 || s.lanes.anyParked()
}

// Stop ends the work in the background. Wait returns once the calls under way have too.
func (s *Sender) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop()
}

// Wait follows Stop.
func (s *Sender) Wait() { s.work.Wait() }
