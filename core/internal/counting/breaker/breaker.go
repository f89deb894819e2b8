// Package breaker follows the health of a store's shards, and says when to leave
// one alone.
package breaker

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// PauseAfter failures in a row leave a shard alone, but for one call every ProbeEvery.
	PauseAfter = 3
	// ProbeEvery is how often a paused shard is tried.
	ProbeEvery = time.Second
	// forgetAfter drops a failing shard that no call has asked for, as a
	// failover may have replaced it.
	forgetAfter = 10 * time.Second
)

// Breaker is safe for concurrent use.
type Breaker struct {
	now     func() int64
	changed func(cause error)

	anyFailing atomic.Bool

	mu      sync.Mutex
	failing map[int]*shard
	// untold is the changes that have yet to be told, in order.
	untold  []error
	telling bool
}

type shard struct {
	failures     int // in a row
	tried, asked moment
}

// moment is a time on the system's clock and on the engine's, which a test may
// be driving.
type moment struct {
	system time.Time
	engine int64
}

func (m moment) since(earlier moment) time.Duration {
	return max(m.system.Sub(earlier.system), time.Duration(m.engine-earlier.engine)*time.Microsecond)
}

// New returns a Breaker of healthy shards. It calls changed with the cause when
// the first shard fails, and with nil when the last is back: in order, and under no lock.
func New(now func() int64, changed func(cause error)) *Breaker {
	return &Breaker{now: now, changed: changed, failing: map[int]*shard{}}
}

// Healthy reports whether every shard's latest call succeeded.
func (b *Breaker) Healthy() bool { return !b.anyFailing.Load() }

// Paused returns those of a call's shards that are to be left alone. If it
// returns none, the call has to be made, as it may be a probe.
func (b *Breaker) Paused(shards []int) (paused []int) {
	now := b.moment()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, id := range shards {
		if s := b.failing[id]; s != nil {
			if s.asked = now; s.failures >= PauseAfter && now.since(s.tried) < ProbeEvery {
				paused = append(paused, id)
			}
		}
	}
	for _, id := range shards {
		if s := b.failing[id]; s != nil && paused == nil {
			s.tried = now
		}
	}
	return paused
}

// Report notes how a call to a shard ended.
func (b *Breaker) Report(id int, failure error) {
	now := b.moment()
	b.mu.Lock()
	if failure == nil {
		maps.DeleteFunc(b.failing, func(other int, s *shard) bool { return other == id || now.since(s.asked) > forgetAfter })
	} else if s := b.failing[id]; s != nil {
		s.failures, s.tried, s.asked = s.failures+1, now, now
	} else {
		b.failing[id] = &shard{failures: 1, tried: now, asked: now}
	}
	if failing := len(b.failing) > 0; b.anyFailing.Swap(failing) != failing {
		b.untold = append(b.untold, failure)
	}
	if !b.telling {
		for b.telling = true; len(b.untold) > 0; b.untold = b.untold[1:] {
			cause := b.untold[0]
			b.mu.Unlock()
			b.changed(cause)
			b.mu.Lock()
		}
		b.telling = false
	}
	b.mu.Unlock()
}

func (b *Breaker) moment() moment { return moment{time.Now(), b.now()} }
