package decide

import (
	"math"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/internal/deciding/queue"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
)

// This file has a waiter's time in a line, between two questions to the counters.

const (
	// Where room hangs on another server's requests, the first in line asks again after
	// a time that doubles from firstPoll to lastPoll. Its own server's wake it at once.
	firstPoll = 10 * time.Millisecond
	lastPoll  = 200 * time.Millisecond
	// longestSleep lets a long wait notice a reset by another process.
	longestSleep = 10 * time.Second
	// grace lets a line move up to a request whose time is over at that very moment.
	grace = 100 * time.Millisecond
)

var systemClock = clockwork.NewRealClock()

// forecast returns what the latest answer says of the line's counter.
func (w *waiter) forecast() queue.Forecast {
	l := w.waitsFor
	p := l.Tier.Policy
	mayComeBack := l.Pending || p.Concurrent || p.Open && !l.Refuses()
	if !l.Answered() || mayComeBack {
		return queue.Forecast{}
	}
	now := w.Now()
	f := queue.Forecast{Known: true, State: l.op.State(), Skew: l.op.Now - now}
	if l.Refuses() {
		f.At = now + l.Wait
	}
	return f
}

// join takes a place in the line of waitsFor, unless the request has one, or turns it away.
func (w *waiter) join(forecast queue.Forecast) bool {
	l := w.waitsFor
	if w.place != nil && w.place.Line == l.Hash {
		return true
	}
	w.leave(1)
	now := w.Now()
	place, due := w.Queue.Join(l.Hash, l.op.Rule, l.op.Cost, now, w.deadlineOf(l), forecast)
	if place == nil {
		w.turnAway(due - now)
		w.shortenWaits()
		return false
	}
	w.place = place
	return true
}

// sleep returns true when the request should ask again, or else turns it away.
func (w *waiter) sleep() bool {
	hadGrace := false
	for {
		now := w.Now()
		due, first, known := w.place.Due(now)
		left := w.timeLeft(w.waitsFor, !known)
		if w.req.Context.Err() != nil || hadGrace && !first {
			w.turnAway(0)
			return false
		}
		// If waiting is no use any more, the first asks too, so that its rejection has the true wait.
		hopeless := due > w.deadlineOf(w.waitsFor) || left <= 0
		if first && (hopeless || known && due <= now) {
			return true
		}

		var alarm clockwork.Timer
		switch {
		case first && known:
			alarm = w.Clock.NewTimer(min(clock.Duration(due-now), longestSleep))
		case first:
			w.poll = min(max(2*w.poll, firstPoll), lastPoll)
			alarm = systemClock.NewTimer(min(w.poll, left))
		case left <= 0:
			hadGrace = true
			alarm = systemClock.NewTimer(grace)
		case known:
			alarm = w.Clock.NewTimer(left)
		default:
			alarm = systemClock.NewTimer(left)
		}
		if w.await(alarm, first) {
			return true
		}
	}
}

// await sleeps until something happens, and reports whether that is a reason to ask.
func (w *waiter) await(alarm clockwork.Timer, first bool) bool {
	defer alarm.Stop()
	select {
	case <-alarm.Chan():
		return first
	case <-w.Closing:
		return true // the answer will say so
	case <-w.place.Turn:
		return false
	case <-w.req.Context.Done():
		return false
	}
}

// timeLeft returns how much longer the request may wait for a limit.
func (w *waiter) timeLeft(l *limit, pending bool) time.Duration {
	const longest = math.MaxInt64 / int64(time.Microsecond)
	deadline := w.deadlineOf(l)
	left := clock.Duration(min(deadline-w.Now(), longest))
	if pending {
		allowed := clock.Duration(min(deadline-w.began, longest))
		left = min(left, allowed-time.Since(w.beganOnSystemClock))
	}
	return left
}

// turnAway rejects the request without asking the counters. A wait of zero is not known.
func (w *waiter) turnAway(wait int64) {
	for i := range w.limits {
		if l := &w.limits[i]; l != w.waitsFor && !l.Violated() {
			l.verdict = admitted
			l.Source = FromNobody // its numbers are out of date
		}
	}
	l := w.waitsFor
	l.verdict = rejected
	l.Source = FromEngine
	l.Now = w.Now()
	l.Free = min(l.Free, 0)
	l.Pending = wait <= 0
	l.Wait = wait
	l.Reset = wait
	if l.Pending {
		l.Wait = time.Second.Microseconds()
		l.Reset = 0
	}
}

// leave gives up the request's place, and lets the next few in line ask at once.
func (w *waiter) leave(next int64) {
	if w.place != nil {
		w.place.Leave(next)
		w.place = nil
	}
}
