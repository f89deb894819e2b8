package decide

import (
	"math"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/support/clock"
)

// This file says how long a request may wait.

// Timed is a Message whose server may have a timeout.
type Timed interface {
	// Timeout returns how long the server allows a request, or zero.
	Timeout() time.Duration
}

func (w *waiter) hasBegun() bool { return w.arrival != math.MaxUint64 }

// begin starts the wait, when the request first finds no room.
func (w *waiter) begin() {
	if w.hasBegun() {
		return
	}
	w.arrive()
	w.termsFrom = w.beganOnSystemClock
	w.longest = w.stage.timeAllowed()
	w.reserveMemory()
}

func (w *waiter) arrive() {
	w.began = w.room.now()
	w.beganOnSystemClock = time.Now()
	w.arrival = w.room.queue.Arrive()
}

// restartWait lets a request arrive now that its body is in. So a slow upload gets in front of
// nobody, and uses up none of its policies' wait.
func (w *waiter) restartWait() {
	upload := time.Since(w.beganOnSystemClock)
	w.stage.req.Waited += upload
	w.longest = max(w.longest-upload, 0)
	w.arrive()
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

func (w *waiter) leaveLine() {
	if w.place != nil {
		w.place.Leave()
	}
}

// end gives up all that the wait has held.
func (w *waiter) end() {
	if w.hasBegun() {
		w.leaveLine()
		w.memory.Release()
		w.stage.req.Waited += time.Since(w.beganOnSystemClock)
	}
}

// patienceFor returns how long the request waits for a limit, in all.
func (w *waiter) patienceFor(l *Limit) time.Duration {
	if w.stage.req.Patience == UntilDeadline {
		return w.longest
	}
	return min(w.longest, l.Tier.Policy.MaxWait(l.Pending))
}

// timeLeft returns how much of that is left.
func (w *waiter) timeLeft(l *Limit) time.Duration {
	waited := clock.Duration(w.room.now() - w.began)
	if l.Pending {
		waited = max(waited, time.Since(w.beganOnSystemClock))
	}
	return w.patienceFor(l) - waited
}

func (w *waiter) canWaitFor(l *Limit) bool {
	if l.Pending {
		return w.timeLeft(l) > 0
	}
	return l.Wait <= w.timeLeft(l).Microseconds()
}

// shortenWaits makes each wait of a rejection the time until a retry would be queued.
func (w *waiter) shortenWaits() {
	if w.stage.req.Patience != AsPolicySays {
		return
	}
	for i := range w.stage.limits {
		if l := &w.stage.limits[i]; l.verdict == rejected && !l.Pending {
			l.Wait = max(l.Wait-w.patienceFor(l).Microseconds(), 1)
		}
	}
}
