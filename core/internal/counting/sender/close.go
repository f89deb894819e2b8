package sender

import "time"

// Drain tries the store at once. It returns when all has been sent, when nothing more
// gets through, or at the deadline.
func (s *Sender) Drain(deadline time.Time) {
	if s.hasJobs() {
		s.store.Probe(0)
	}
	for time.Now().Before(deadline) {
		before := s.answers.Load()
		s.retryAll()
		for !s.idle() && time.Now().Before(deadline) {
			time.Sleep(time.Millisecond)
		}
		if !s.hasJobs() || s.answers.Load() == before {
			return
		}
	}
}

func (s *Sender) hasJobs() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.workers > 0 || s.awaited > 0 || s.lines.anyParked()
}

func (s *Sender) retryAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lines.reopen(func(int, time.Duration) bool { return true }) {
		s.startWorker()
	}
}

func (s *Sender) idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	repliesAreDue := s.awaited > 0 && s.store.Healthy()
	return s.workers == 0 && !repliesAreDue
}

// Stop ends the work in the background. Wait returns once the calls under way have too.
func (s *Sender) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.background = false
	s.stop()
}

// Wait follows Stop.
func (s *Sender) Wait() { s.work.Wait() }
