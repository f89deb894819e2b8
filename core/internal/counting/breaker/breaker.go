// Package breaker follows the health of a store's shards, and says when to leave
// one alone.
package breaker

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/store"
)

const (
	// PauseAfter failures in a row leave a shard alone, but for one call every ProbeEvery.
	PauseAfter = 3
	// ProbeEvery is how often a paused shard is tried.
	ProbeEvery = time.Second
)

// Condition is how a shard is, or the worst of them.
type Condition uint8

// The conditions, from the best.
const (
	Up   Condition = iota
	Full           // it answers, but has refused to store more
	Down           // its latest call has failed
)

// Change is the store's new condition.
type Change struct {
	Condition Condition
	// Cause is nil for Up.
	Cause error
}

// Breaker is safe for concurrent use.
type Breaker struct {
	now     func() int64
	changed func(Change)

	anyTroubled atomic.Bool

	mu sync.Mutex
	// troubled has the shards that are not Up.
	troubled map[int]*shard
	worst    Condition
	// untold is the changes that have yet to be told, in order.
	untold  []Change
	telling bool
}

type shard struct {
	failures int // in a row
	// down is the latest of those failures.
	down error
	// full stays until Clear, as a full store still takes some calls.
	full error
	// tried is the latest call to it.
	tried moment
	// sample is an op that has failed there.
	sample store.Op
}

func (s *shard) condition() (Condition, error) {
	switch {
	case s == nil:
		return Up, nil
	case s.down != nil:
		return Down, s.down
	case s.full != nil:
		return Full, s.full
	default:
		return Up, nil
	}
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

// New returns a Breaker of healthy shards. It calls changed whenever the worst
// condition among them changes: in order, and under no lock.
func New(now func() int64, changed func(Change)) *Breaker {
	return &Breaker{now: now, changed: changed, troubled: map[int]*shard{}}
}

// Healthy reports whether every shard is Up.
func (b *Breaker) Healthy() bool { return !b.anyTroubled.Load() }

// ConditionOf returns that of one shard.
func (b *Breaker) ConditionOf(id int) Condition {
	b.mu.Lock()
	defer b.mu.Unlock()
	condition, _ := b.troubled[id].condition()
	return condition
}

// CauseOf returns why a shard is not Up, or nil.
func (b *Breaker) CauseOf(id int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, cause := b.troubled[id].condition()
	return cause
}

// Paused returns those of a call's shards that are to be left alone. If it
// returns none, the call has to be made, as it may be a probe.
func (b *Breaker) Paused(shards []int) (paused []int) {
	now := b.moment()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, id := range shards {
		if s := b.troubled[id]; s != nil && s.failures >= PauseAfter && now.since(s.tried) < ProbeEvery {
			paused = append(paused, id)
		}
	}
	for _, id := range shards {
		if s := b.troubled[id]; s != nil && s.down != nil && paused == nil {
			s.tried = now
		}
	}
	return paused
}

// Untried returns the troubled shards that have had no call for some time, each with an
// op that has failed there. The caller has to try them.
func (b *Breaker) Untried(atLeast time.Duration) map[int]store.Op {
	now := b.moment()
	b.mu.Lock()
	defer b.mu.Unlock()
	untried := map[int]store.Op{}
	for id, s := range b.troubled {
		if now.system.Sub(s.tried.system) >= atLeast {
			s.tried = now
			untried[id] = s.sample
		}
	}
	return untried
}

// Failed notes that a shard has not answered an op. It keeps the op.
func (b *Breaker) Failed(id int, sample store.Op, cause error) {
	now := b.moment()
	b.update(id, func(s *shard) {
		s.failures++
		s.down = cause
		s.tried = now
		s.sample = sample
	})
}

// Refused notes that a shard has had no room for an op. It keeps the op.
func (b *Breaker) Refused(id int, sample store.Op, cause error) {
	now := b.moment()
	b.update(id, func(s *shard) {
		if s.full == nil {
			*s = shard{full: cause, tried: now, sample: sample}
		}
		s.failures = 0
		s.down = nil
	})
}

// Answered notes that a shard is there.
func (b *Breaker) Answered(id int) {
	b.update(id, func(s *shard) {
		s.failures = 0
		s.down = nil
	})
}

// Clear notes that a shard has stored a new counter, or is no part of the store any more.
func (b *Breaker) Clear(id int) {
	b.update(id, func(s *shard) { *s = shard{} })
}

func (b *Breaker) update(id int, change func(*shard)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.troubled[id]
	if s == nil {
		s = &shard{}
	}
	change(s)
	b.troubled[id] = s
	if condition, _ := s.condition(); condition == Up {
		delete(b.troubled, id)
	}
	b.anyTroubled.Store(len(b.troubled) > 0)

	if worst := b.findWorst(); worst.Condition != b.worst {
		b.worst = worst.Condition
		b.untold = append(b.untold, worst)
	}
	b.tell()
}

func (b *Breaker) findWorst() (worst Change) {
	for _, s := range b.troubled {
		if condition, cause := s.condition(); condition > worst.Condition {
			worst = Change{Condition: condition, Cause: cause}
		}
	}
	return worst
}

// tell calls changed without the lock, as it runs the application's code. One caller
// at a time does so, for all, which keeps the changes in order.
func (b *Breaker) tell() {
	if b.telling {
		return
	}
	b.telling = true
	for len(b.untold) > 0 {
		change := b.untold[0]
		b.untold = b.untold[1:]
		b.mu.Unlock()
		b.changed(change)
		b.mu.Lock()
	}
	b.telling = false
}

func (b *Breaker) moment() moment { return moment{time.Now(), b.now()} }
