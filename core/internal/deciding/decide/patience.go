package decide

import (
	"math"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/deciding/budget"
	"github.com/ratelimit/ratelimit/core/internal/deciding/queue"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
)

// This file says how long a request may wait.

// Timed is a Message whose server may have a timeout.
type Timed interface {
	// Timeout returns how long the server allows a request, or zero.
	Timeout() time.Duration
}

// wait is one stage's, from when it finds no room. It outlasts the stage's terms.
type wait struct {
	// began is on the engine's clock.
	began int64
	// beganOnSystemClock times a pending wait: the other requests end by that clock,
	// whatever a test does to the engine's.
	beganOnSystemClock time.Time
	// longest is how long the context and the server allow. It is zero for a request that cannot wait.
	longest time.Duration

	arrival uint64
	place   *queue.Place
	// called says that it is the request's turn to ask.
	called bool
	// pending says that its place is in a line whose room is pending.
	pending bool
	// sawChange says that it has found other terms than those of its line before its turn.
	sawChange bool
	// termsFrom is when the terms were found, on the system's clock.
	termsFrom time.Time
	poll      time.Duration
	// memory is reserved for a call's message, or for a body that has yet to be read. It may be nil.
	memory *budget.Reservation
}

func (w *waiter) beginWait() {
	if w.wait != nil {
		return
	}
	now := time.Now()
	w.wait = &wait{began: w.Now(), beganOnSystemClock: now, termsFrom: now, longest: w.timeAllowed(), arrival: w.Queue.Arrive()}
	w.req.wait = w.wait
	w.reserveMemory()
}

// restartWait lets a request arrive now that its body is in. So a slow upload gets in front of
// nobody, and uses up none of its policies' wait.
func (w *waiter) restartWait() {
	upload := time.Since(w.beganOnSystemClock)
	w.req.Waited += upload
	w.longest = max(w.longest-upload, 0)
	w.began = w.Now()
	w.beganOnSystemClock = time.Now()
	w.arrival = w.Queue.Arrive()
}

// timeAllowed returns how long a request can be held, whatever its policies say.
func (s *stage) timeAllowed() time.Duration {
	req := &s.req
	allowed := time.Duration(math.MaxInt64 / 2)
	if deadline, ok := req.Context.Deadline(); ok {
		allowed = time.Until(deadline)
	}
	if req.Patience == UntilDeadline {
		return allowed
	}
	if server, ok := req.Message.(Timed); ok && server.Timeout() > 0 {
		allowed = min(allowed, server.Timeout()-req.Waited-s.sinceFirstStage())
	}
	return max(allowed-allowed/4, 0) // the handler needs time too
}

// sinceFirstStage returns the time that authentication has taken, if the counters' answers show
// it. What came before the first stage cannot be known, as net/http does not tell.
func (s *stage) sinceFirstStage() time.Duration {
	for i := range s.limits {
		if l := &s.limits[i]; l.Answered() && l.Source == s.firstSource {
			return clock.Duration(max(l.Now-s.firstAt, 0))
		}
	}
	return 0
}

// leave gives up the place, if there is one.
func (w *wait) leave() {
	if w != nil && w.place != nil {
		w.place.Leave()
	}
}

// end returns how long the wait has taken.
func (w *wait) end() time.Duration {
	w.leave()
	w.memory.Release()
	return time.Since(w.beganOnSystemClock)
}

// arrivalOrLatest puts a request that does not wait yet behind all that do.
func (w *wait) arrivalOrLatest() uint64 {
	if w == nil {
		return math.MaxUint64
	}
	return w.arrival
}

// patienceFor returns how long the request waits for a limit, in all.
func (w *waiter) patienceFor(l *limit) time.Duration {
	if w.req.Patience == UntilDeadline {
		return w.longest
	}
	return min(w.longest, l.Tier.Policy.MaxWait(l.Pending))
}

// timeLeft returns how much of that is left.
func (w *waiter) timeLeft(l *limit) time.Duration {
	waited := clock.Duration(w.Now() - w.began)
	if l.Pending {
		waited = max(waited, time.Since(w.beganOnSystemClock))
	}
	return w.patienceFor(l) - waited
}

func (w *waiter) canWaitFor(l *limit) bool {
	if l.Pending {
		return w.timeLeft(l) > 0
	}
	return l.Wait <= w.timeLeft(l).Microseconds()
}

// shortenWaits makes each wait of a rejection the time until a retry would be queued.
func (w *waiter) shortenWaits() {
	if w.req.Patience != AsPolicySays {
		return
	}
	for i := range w.limits {
		if l := &w.limits[i]; l.verdict == rejected && !l.Pending {
			l.Wait = max(l.Wait-w.patienceFor(l).Microseconds(), 1)
		}
	}
}
