package guard

import (
	"log/slog"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
)

const (
	// The store is slow after slowCalls, one after another, with less than slowGap between them.
	slowCalls = 3
	slowGap   = time.Minute
	// slowFor is how long after its latest slow call it is still called so.
	slowFor = 10 * time.Second
)

// slowness notices a store that answers, but keeps coming close to its timeout.
type slowness struct {
	log *logbook.Log
	// from is the shortest call that is slow. It is zero for a store in this process.
	from time.Duration

	mu    sync.Mutex
	calls int
	// took is the length of the latest slow call, which ended then.
	took  time.Duration
	ended time.Time
}

// note takes in the length of a call that has just been answered.
func (s *slowness) note(took time.Duration) {
	if s.from != 0 && took >= s.from && s.count(took) >= slowCalls {
		s.log.Seldom(slog.LevelWarn, "", "the store is slow, and every limited request waits for it; give it more capacity, move it closer, or raise its timeout",
			slog.Duration("took", took.Round(time.Millisecond)))
	}
}

func (s *slowness) count(took time.Duration) (calls int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch gap := time.Since(s.ended) - took; {
	case gap < 0: // calls side by side have met the same stall
		return 0
	case gap > slowGap:
		s.calls = 0
	}
	s.calls++
	s.took = took
	s.ended = time.Now()
	return s.calls
}

// Slowness returns how long a slow store's latest calls took, or zero if it is not slow.
func (g *Store) Slowness() time.Duration {
	s := &g.slowness
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls < slowCalls || time.Since(s.ended) > slowFor {
		return 0
	}
	return s.took
}
