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
	failures int // in a row
	// tried is the latest call to it, and asked the latest that was wanted.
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
			s.asked = now
			if s.failures >= PauseAfter && now.since(s.tried) < ProbeEvery {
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
	defer b.mu.Unlock()
	if failure == nil {
		delete(b.failing, id)
		maps.DeleteFunc(b.failing, func(_ int, s *shard) bool { return now.since(s.asked) > forgetAfter })
	} else {
		failures := 1
		if s := b.failing[id]; s != nil {
			failures += s.failures
		}
		b.failing[id] = &shard{failures: failures, tried: now, asked: now}
	}
	anyFailing := len(b.failing) > 0
	if b.anyFailing.Swap(anyFailing) != anyFailing {
		b.untold = append(b.untold, failure)
	}
	b.tell()
}

// tell calls changed without the lock, as it runs the application's code. One caller
// at a time does so, for all, which keeps the changes in order.
func (b *Breaker) tell() {
	if b.telling {
		return
	}
	b.telling = true
	for len(b.untold) > 0 {
		cause := b.untold[0]
		b.untold = b.untold[1:]
		b.mu.Unlock()
		b.changed(cause)
		b.mu.Lock()
	}
	b.telling = false
}

func (b *Breaker) moment() moment { return moment{time.Now(), b.now()} }
