package decide

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/internal/counting/fallback"
	"github.com/ratelimit/ratelimit/core/internal/deciding/queue"
	"github.com/ratelimit/ratelimit/core/store"
)

const (
	// Where room hangs on another server's requests, the first in line asks again
	// after these times. Its own server's wake it at once.
	firstPoll, lastPoll = 10 * time.Millisecond, 200 * time.Millisecond
	// longestSleep lets a long wait notice a reset by another process.
	longestSleep = 10 * time.Second
	// grace lets a line move up to a request whose time is over at that very moment.
	grace = 100 * time.Millisecond
	// From a store that takes this long, as many ask at once as have room. One
	// after another they would fall behind the rate.
	farStore = 5 * time.Millisecond
)

// errOverridden says that a request has to start again, as its terms changed while it waited.
var errOverridden = errors.New("the overrides have changed")

// waiter takes a call through the queue.
type waiter struct {
	*call
	mode Mode
	// began is on the engine's clock. Requests end on the system's, so a wait for
	// them goes by that too.
	began       int64
	beganReally time.Time
	// limit is when the context of a Wait ends.
	limit int64
	place *queue.Place
	// blocker is the check that the request waits for.
	blocker int
	poll    time.Duration
}

// takeInTurn is attempt for a request that may wait.
func takeInTurn(c *call, client *Client) error {
	w := waiter{call: c, mode: client.Mode, began: c.engine.now(), beganReally: time.Now(), limit: math.MaxInt64, poll: firstPoll}
	if deadline, ok := c.ctx.Deadline(); ok {
		w.limit = w.began + time.Until(deadline).Microseconds()
	}
	defer w.leave(0)
	stretches := w.withoutPenalties()
	asks, err := w.arrive()
	for err == nil {
		if asks {
			var over bool
			if over, err = w.ask(); over {
				break
			}
		}
		if !w.join(asks) || !w.sleep() {
			return nil
		}
		if known := client.overrides; !slices.Equal(known, c.engine.FindOverrides(client)) {
			w.leave(1)
			return errOverridden
		}
		asks = true
	}
	if err != nil || !stretches || w.passed() || w.ctx.Err() != nil {
		return err
	}
	for i := range w.policies { // this one is a rejection
		w.ops[i].Rule = w.checks[i].Tier.RuleFor(&w.anchor, w.engine.now)
	}
	err = w.attempt(store.Take)
	w.allowForWaiting()
	return err
}

// withoutPenalties keeps asking from stretching a window, and reports whether one could be.
func (w *waiter) withoutPenalties() (stretches bool) {
	for i := range w.policies {
		if rule := *w.ops[i].Rule; rule.Algorithm.HasLockout {
			rule.MaxLockout = rule.Interval
			w.ops[i].Rule, stretches = &rule, true
		}
	}
	return stretches
}

// arrive reports whether the request may ask at once. Otherwise others wait for
// one of its counters, which is then its blocker.
func (w *waiter) arrive() (asks bool, err error) {
	w.blocker = slices.IndexFunc(w.checks[:w.policies], func(ch Check) bool {
		return (w.mode == Waiting && !ch.Tier.Policy.Shadow || ch.Tier.Policy.Waits) && w.engine.queue.Busy(ch.Hash)
	})
	if w.blocker < 0 || w.doomed {
		w.blocker = 0
		return true, nil
	}
	w.checks[w.blocker].Pending = true
	if w.policies == 1 {
		return false, nil
	}
	// A client that its own limit rejects must not take up room in a shared line.
	if err = w.attempt(store.Peek); w.passed() {
		w.checks[w.blocker].Pending = true
		return false, err
	}
	return !w.findBlocker(), err
}

// ask reports whether the request's waiting is over, for better or worse.
func (w *waiter) ask() (over bool, err error) {
	asked := time.Now()
	for i := range w.policies {
		if t := w.checks[i].Tier; t.Calendar != nil { // a period may have ended meanwhile
			w.ops[i].Rule = t.RuleFor(&w.anchor, w.engine.now)
		}
	}
	if err = w.attempt(store.Take); err != nil {
		return true, err
	}
	if w.place != nil {
		w.place.Learn(w.forecast())
	}
	switch ch := &w.checks[w.blocker]; {
	case w.passed() && w.place != nil && w.ctx.Err() != nil:
		w.cancel()
		w.turnAway(0)
	case w.passed() && w.place != nil && time.Since(asked) > farStore:
		w.leave(ch.Remaining() / max(ch.Cost, 1))
	case w.passed():
		w.leave(w.roomFor(ch))
	case w.findBlocker():
		return false, nil
	case w.place != nil && !ch.Pending && ch.Tier.Policy.Spec.Wait == 0 && w.mode == InMiddleware:
		w.leave(queue.MaxPerLine) // the open charges have stayed, so all will get the same answer
	default:
		w.leave(1)
	}
	return true, nil
}

// roomFor returns 1 if the next in line may fit at once.
func (w *waiter) roomFor(ch *Check) int64 {
	if w.place == nil || ch.Answered() && ch.Remaining() < ch.Cost {
		return 0
	}
	return 1
}

// findBlocker picks the check with the longest wait, and reports whether the
// request can wait for all that reject it.
func (w *waiter) findBlocker() bool {
	now, longest, can := w.engine.now(), -1, !w.doomed
	for i := range w.policies {
		ch := &w.checks[i]
		if can = can && ch.state != unavailable; !ch.Violated() {
			continue
		}
		if longest < 0 || ch.Wait > w.checks[longest].Wait {
			longest = i
		}
		if deadline := w.deadlineOf(ch); ch.Pending {
			can = can && now < deadline && time.Since(w.beganReally).Microseconds() < deadline-w.began
		} else {
			can = can && now+ch.Wait <= deadline
		}
	}
	if can {
		w.blocker = longest
	} else {
		w.allowForWaiting()
	}
	return can
}

func (w *waiter) deadlineOf(ch *Check) int64 {
	if w.mode == Waiting {
		return w.limit
	}
	return w.began + ch.Tier.Policy.Patience(ch.Pending).Microseconds()
}

// allowForWaiting shortens the waits of a rejection by what a retry would be held for.
func (w *waiter) allowForWaiting() {
	for i := range w.policies {
		if ch := &w.checks[i]; w.mode == InMiddleware && ch.state == rejected && !ch.Pending {
			ch.Wait = max(ch.Wait-ch.Tier.Policy.Spec.Wait.Microseconds(), 1)
		}
	}
}

// forecast is the latest answer about the blocker.
func (w *waiter) forecast() queue.Forecast {
	ch, op, now := &w.checks[w.blocker], &w.ops[w.blocker], w.engine.now()
	f := queue.Forecast{Known: ch.Answered() && !ch.Pending && !ch.Tier.Policy.Concurrent && (!ch.Tier.Policy.Open || ch.Refuses())}
	if f.Known {
		if f.State, f.Skew = fallback.StateOf(op, op.Now).State, op.Now-now; ch.Refuses() {
			f.At = now + ch.Wait
		}
	}
	return f
}

// join takes a place in the blocker's line, unless it has one, or turns the request away.
func (w *waiter) join(asked bool) bool {
	ch := &w.checks[w.blocker]
	if w.place != nil && w.place.Line == ch.Hash {
		return true
	}
	w.leave(1)
	var first queue.Forecast
	if asked {
		first = w.forecast()
	}
	now := w.engine.now()
	place, due := w.engine.queue.Join(ch.Hash, w.ops[w.blocker].Rule, ch.Cost, now, w.deadlineOf(ch), first)
	if w.place = place; place == nil {
		w.turnAway(due - now)
		w.allowForWaiting()
	}
	return w.place != nil
}

// sleep waits until the request should ask, or turns it away.
func (w *waiter) sleep() bool {
	clock, deadline := w.engine.clock, w.deadlineOf(&w.checks[w.blocker])
	for late := false; ; {
		now := w.engine.now()
		at, turn, known := w.place.Due(now)
		left := time.Duration(min(deadline-now, math.MaxInt64/1000)) * time.Microsecond
		if !known {
			left = min(left, time.Duration(min(deadline-w.began, math.MaxInt64/1000))*time.Microsecond-time.Since(w.beganReally))
		}
		var alarm clockwork.Timer
		switch {
		case w.ctx.Err() != nil, late && !turn:
			w.turnAway(0)
			return false
		case turn && (known && at <= now || at > deadline || left <= 0):
			return true
		case turn && known:
			alarm = clock.NewTimer(min(time.Duration(at-now)*time.Microsecond, longestSleep))
		case turn:
			alarm, w.poll = systemClock.NewTimer(min(w.poll, left)), min(2*w.poll, lastPoll)
		case left <= 0:
			alarm, late = systemClock.NewTimer(grace), true
		case known:
			alarm = clock.NewTimer(left)
		default:
			alarm = systemClock.NewTimer(left)
		}
		select {
		case <-alarm.Chan():
			if turn {
				return true
			}
		case <-w.place.Turn:
		case <-w.ctx.Done():
		case <-w.engine.closing:
			alarm.Stop()
			return true
		}
		alarm.Stop()
	}
}

var systemClock = clockwork.NewRealClock()

// turnAway rejects the request without asking the store. A wait of zero is not known.
func (w *waiter) turnAway(wait int64) {
	for i := range w.checks {
		if ch := &w.checks[i]; i == w.blocker {
			ch.state, ch.Source, ch.Free, ch.Now, ch.Pending = rejected, FromQueue, min(ch.Free, 0), w.engine.now(), wait <= 0
			if ch.Wait, ch.Reset = wait, wait; ch.Pending {
				ch.Wait, ch.Reset = time.Second.Microseconds(), 0
			}
		} else if !ch.Violated() {
			ch.state, ch.Source = admitted, FromNobody
		}
	}
}

func (w *waiter) leave(next int64) {
	if w.place != nil {
		w.place.Leave(next)
		w.place = nil
	}
}
