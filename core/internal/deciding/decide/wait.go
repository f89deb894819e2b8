package decide

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/deciding/queue"
)

// A request that may wait asks the counters as any other does. If they reject it, and
// all that do will have room in time, it joins the line of the one that keeps it
// longest, and asks again when it is first there and room is due. A request that finds
// others waiting joins them without asking, so that it overtakes nobody.
//
// A wait is of one of two kinds. For a window or a bucket, the time of room is known.
// For slots and open charges it is pending: it hangs on requests that are under way.

// farStore is the time of a store's answer from which as many ask at once as have
// room. One after another they would fall behind the rate.
const farStore = 5 * time.Millisecond

// errTermsChanged says that a stage has to start again, as an operator has changed
// the client's terms while it waited.
var errTermsChanged = errors.New("the overrides have changed")

// waiter takes a stage through the queue.
type waiter struct {
	*stage
	// began and contextEnds are on the engine's clock.
	began, contextEnds int64
	// beganOnSystemClock times a pending wait: the other requests end by that clock,
	// whatever a test does to the engine's.
	beganOnSystemClock time.Time

	// waitsFor is the limit in whose line the request stands, or is about to.
	waitsFor *limit
	place    *queue.Place
	poll     time.Duration
}

// waitAndCount is count, after any wait that the caller and the policies allow.
func (s *stage) waitAndCount() error {
	if !s.mayWait() {
		return s.count(s.req.Peek)
	}
	w := waiter{stage: s, began: s.Now(), contextEnds: math.MaxInt64, beganOnSystemClock: time.Now(), waitsFor: &s.limits[0]}
	if deadline, ok := s.req.Context.Deadline(); ok {
		w.contextEnds = w.began + time.Until(deadline).Microseconds()
	}
	defer w.leave(0)
	return w.run()
}

func (s *stage) mayWait() bool {
	for i := range s.limits {
		if s.mayWaitFor(&s.limits[i]) {
			return true
		}
	}
	return false
}

func (s *stage) mayWaitFor(l *limit) bool {
	switch s.req.Patience {
	case UntilDeadline:
		return !l.Tier.Policy.Shadow
	case AsPolicySays:
		return l.Tier.Policy.Waits
	default:
		return false
	}
}

func (w *waiter) run() error {
	mayAsk, err := w.arrive()
	if err != nil {
		return err
	}
	var forecast queue.Forecast
	for {
		if mayAsk {
			if waitsOn, err := w.ask(); !waitsOn || err != nil {
				return err
			}
			forecast = w.forecast()
		}
		if !w.join(forecast) || !w.sleep() {
			return nil // it has been turned away
		}
		if !slices.Equal(w.req.overrides, w.OverridesOf(&w.req)) {
			w.leave(1)
			return errTermsChanged
		}
		mayAsk = true
	}
}

// arrive reports whether the request may ask at once. Otherwise others wait for one
// of its counters, and it has to go behind them.
func (w *waiter) arrive() (mayAsk bool, err error) {
	crowded := w.firstWithALine()
	if crowded == nil || w.cannotPass() {
		return true, nil
	}
	w.useRules(withoutPenalties)
	// A client that its own limit rejects must not take up room in a shared line.
	if len(w.limits) > 1 {
		if err := w.count(true); err != nil {
			return false, err
		}
		if !w.passed() {
			return !w.chooseLine(), nil
		}
	}
	w.waitsFor = crowded
	crowded.Pending = true
	return false, nil
}

func (w *waiter) firstWithALine() *limit {
	for i := range w.limits {
		if l := &w.limits[i]; w.mayWaitFor(l) && w.Queue.Busy(l.Hash) {
			return l
		}
	}
	return nil
}

// ask tries to take the stage, and reports whether the request has to wait on.
func (w *waiter) ask() (waitsOn bool, err error) {
	asked := time.Now()
	w.useRules(withoutPenalties)
	if err := w.count(false); err != nil {
		return false, err
	}
	if w.place != nil {
		w.place.Learn(w.forecast())
	}
	switch {
	case w.passed():
		w.leaveAdmitted(time.Since(asked))
		return false, nil
	case w.chooseLine():
		return true, nil
	default:
		return false, w.leaveRejected()
	}
}

// leaveAdmitted leaves the line, if the request was in one. took is the store's time.
func (w *waiter) leaveAdmitted(took time.Duration) {
	l := w.waitsFor
	switch {
	case w.place == nil:
	case w.req.Context.Err() != nil: // its client has gone meanwhile
		w.giveBack()
		w.turnAway(0)
	case took > farStore:
		w.leave(l.Remaining() / max(l.Cost, 1))
	case l.Answered() && l.Remaining() < l.Cost:
		w.leave(0)
	default:
		w.leave(1)
	}
}

// leaveRejected ends the wait of a request that cannot fit in time.
func (w *waiter) leaveRejected() error {
	l := w.waitsFor
	waitedForOpenCharges := w.req.Patience == AsPolicySays && l.Tier.Policy.Spec.Wait == 0
	if waitedForOpenCharges && !l.Pending {
		w.leave(queue.MaxPerLine) // they have become final, so all will get the same answer
	} else {
		w.leave(1)
	}
	// Waiting is no rejection, but this is one, and has the penalties of any other.
	if w.hasPenalties() && w.req.Context.Err() == nil {
		w.useRules(withPenalties)
		if err := w.count(false); err != nil {
			return err
		}
	}
	w.shortenWaits()
	return nil
}

// chooseLine picks the limit with the longest wait. It reports false, and picks none,
// unless the request can wait for all that reject it.
func (w *waiter) chooseLine() bool {
	if w.cannotPass() {
		return false
	}
	var longest *limit
	for i := range w.limits {
		l := &w.limits[i]
		if l.verdict == unavailable || l.Violated() && !w.canWaitFor(l) {
			return false
		}
		if l.Violated() && (longest == nil || l.Wait > longest.Wait) {
			longest = l
		}
	}
	w.waitsFor = longest
	return true
}

func (w *waiter) canWaitFor(l *limit) bool {
	if l.Pending {
		return w.timeLeft(l, true) > 0
	}
	return w.Now()+l.Wait <= w.deadlineOf(l)
}

// deadlineOf returns until when the request waits for a limit.
func (w *waiter) deadlineOf(l *limit) int64 {
	if w.req.Patience == UntilDeadline {
		return w.contextEnds
	}
	return w.began + l.Tier.Policy.MaxWait(l.Pending).Microseconds()
}

// shortenWaits makes each wait of a rejection the time until a retry would be queued.
func (w *waiter) shortenWaits() {
	if w.req.Patience != AsPolicySays {
		return
	}
	for i := range w.limits {
		if l := &w.limits[i]; l.verdict == rejected && !l.Pending {
			l.Wait = max(l.Wait-l.Tier.Policy.Spec.Wait.Microseconds(), 1)
		}
	}
}

// penalties says whether a rejection may stretch an elastic window.
type penalties bool

const (
	withPenalties    penalties = true
	withoutPenalties penalties = false
)

// useRules gives each op its rule for the present, as a period may end during a wait.
func (w *waiter) useRules(p penalties) {
	for i := range w.limits {
		l := &w.limits[i]
		l.op.Rule = l.Tier.RuleFor(&w.req.Identity.Anchor, w.Now)
		if l.op.Rule.Algorithm.HasLockout && p == withoutPenalties {
			rule := *l.op.Rule
			rule.MaxLockout = rule.Interval
			l.op.Rule = &rule
		}
	}
}

func (w *waiter) hasPenalties() bool {
	for i := range w.limits {
		if w.limits[i].Tier.Rule.Algorithm.HasLockout {
			return true
		}
	}
	return false
}
