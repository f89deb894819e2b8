package decide

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/internal/deciding/budget"
	"github.com/ratelimit/ratelimit/core/internal/deciding/queue"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
)

// A request that may wait asks the counters as any other does. If they reject it, and all
// that do will have room in time, it joins the line of the one that keeps it longest. It asks
// again when it is first there. A request that finds others waiting only reads the counters,
// and goes behind them, so that it overtakes nobody.
//
// A wait is of one of two kinds. For a window or a bucket, the time of room is known.
// For slots and open charges it is pending: it hangs on requests that are under way.
//
// Terms can change meanwhile. So a request whose terms are old has them renewed before it asks,
// and keeps its place. line.go has the time in a line, patience.go how long that may be, and
// payload.go what becomes of its body.

// farStore is the time of a store's answer from which as many ask at once as have
// room. One after another they would fall behind the rate.
const farStore = 5 * time.Millisecond

// waitingRoom is what all waiting requests share.
type waitingRoom struct {
	queue   *queue.Queue
	budget  budget.Budget
	inForce *atomic.Pointer[rules.Set]
	terms   *Terms
	clock   clockwork.Clock
	now     func() int64
	closing chan struct{}
	log     *logbook.Log
}

// waiter takes one stage through the room.
type waiter struct {
	room  *waitingRoom
	stage *stage
	// waitsFor is the limit in whose line the request stands, or is about to. It is nil if new
	// terms have left the stage without limits.
	waitsFor *Limit
	place    *queue.Place
	// arrival is the highest number until the request is found to have no room.
	arrival uint64

	// began is on the engine's clock.
	began int64
	// beganOnSystemClock times a pending wait: the other requests end by that clock,
	// whatever a test does to the engine's.
	beganOnSystemClock time.Time
	// longest is how long the context and the server allow. It is zero for a request that cannot wait.
	longest time.Duration
	// termsFrom is when the terms were found, on the system's clock.
	termsFrom time.Time
	poll      time.Duration
	// memory is reserved for a call's message, or for a body that has yet to be read. It may be nil.
	memory *budget.Reservation
}

// step is what a waiter does next.
type step uint8

const (
	// ask charges the counters, unless others wait in front. Then it only reads them.
	ask step = iota
	// askInTurn charges them in any case.
	askInTurn
	sleep
	// review renews the terms of a request that is not first in its line.
	review
	// leave ends the wait. The stage has its answers.
	leave
)

// waitAndCount is stage.count, after any wait that the caller and the policies allow. renew
// gives the stage new limits.
func (room *waitingRoom) waitAndCount(s *stage, renew func() error) (err error) {
	w := waiter{room: room, stage: s, arrival: math.MaxUint64}
	defer w.end()
	for next := ask; next != leave && err == nil; {
		switch next {
		case sleep:
			next = w.sleep()
		case review:
			next, err = w.review(renew)
		default:
			next, err = w.ask(next, renew)
		}
	}
	return err
}

func (s *stage) mayWait() bool {
	for i := range s.limits {
		if s.mayWaitFor(&s.limits[i]) {
			return true
		}
	}
	return false
}

func (s *stage) mayWaitFor(l *Limit) bool {
	switch s.req.Patience {
	case UntilDeadline:
		return !l.Tier.Policy.Shadow
	case AsPolicySays:
		return l.Tier.Policy.Waits()
	default:
		return false
	}
}

// ask tries to take the stage.
func (w *waiter) ask(how step, renew func() error) (next step, err error) {
	s := w.stage
	var asked time.Time
	if w.hasBegun() { // most requests never wait, and need not read the clock
		if w.waitsFor != nil && w.clientHasGone() {
			w.turnAway(w.waitsFor, 0)
			return leave, nil
		}
		if w.termsAreOld() {
			if err := w.renewTerms(renew); err != nil {
				return leave, err
			}
		}
		asked = time.Now()
	}

	var behindOthers *Limit
	if how != askInTurn || w.limitOfPlace() == nil {
		behindOthers = w.limitWithOthersInFront()
	}
	w.useRules(withoutPenalties)
	if err := s.count(behindOthers != nil); err != nil {
		return leave, err
	}
	if s.passed() && behindOthers == nil {
		w.leaveAdmitted(asked)
		return leave, nil
	}

	w.begin()
	if s.passed() {
		w.waitsFor = behindOthers
	} else if !w.chooseLine() {
		return leave, w.leaveRejected()
	}
	if w.mustRead() {
		return w.readPayload(), nil
	}
	return w.join(), nil
}

// review lets a request sleep on if its new terms have the same line.
func (w *waiter) review(renew func() error) (next step, err error) {
	pending := w.waitsFor.Pending
	if err := w.renewTerms(renew); err != nil || !w.stage.mayWait() {
		return ask, err
	}
	if w.limitOfPlace() == nil {
		return w.letOthersMoveFirst(), nil
	}
	w.waitsFor.Pending = pending
	return sleep, nil
}

// renewTerms leaves waitsFor among the new limits, so that one of them can turn the request away.
func (w *waiter) renewTerms(renew func() error) error {
	w.termsFrom = time.Now()
	err := renew()
	w.waitsFor = w.limitOfPlace()
	if w.waitsFor == nil && len(w.stage.limits) > 0 {
		w.waitsFor = &w.stage.limits[0]
	}
	return err
}

func (w *waiter) clientHasGone() bool { return w.stage.req.Context.Err() != nil }

// limitWithOthersInFront returns one in whose line the request has to wait its turn, or nil.
func (w *waiter) limitWithOthersInFront() *Limit {
	for i := range w.stage.limits {
		if l := &w.stage.limits[i]; w.stage.mayWaitFor(l) && w.room.queue.AnyBefore(l.line(), w.arrival) {
			return l
		}
	}
	return nil
}

// limitOfPlace returns nil if the request has no place, or one on terms that it no longer has.
func (w *waiter) limitOfPlace() *Limit {
	for i := range w.stage.limits {
		if l := &w.stage.limits[i]; w.place != nil && w.place.Line == l.line() {
			return l
		}
	}
	return nil
}

func (l *Limit) line() queue.LineID {
	return queue.LineID{Counter: l.Hash, Limit: l.Tier.Rule.Limit, Capacity: l.Tier.Rule.Capacity}
}

// chooseLine picks the limit with the longest wait. It reports false, and picks none,
// unless the request can wait for all that reject it.
func (w *waiter) chooseLine() bool {
	if w.stage.cannotPass() {
		return false
	}
	var longest *Limit
	for i := range w.stage.limits {
		l := &w.stage.limits[i]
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

// leaveAdmitted lets others follow at once from a distant store. asked is when the request asked that.
func (w *waiter) leaveAdmitted(asked time.Time) {
	if l := w.limitOfPlace(); l != nil && time.Since(asked) > farStore {
		w.place.LeaveAndCall(l.Remaining() / max(l.Cost, 1))
	}
}

// leaveRejected ends the wait of a request that cannot fit in time.
func (w *waiter) leaveRejected() error {
	if l := w.limitOfPlace(); l != nil {
		waitedForOpenCharges := w.stage.req.Patience == AsPolicySays && l.Tier.Policy.Spec.Wait == 0
		if waitedForOpenCharges && l.Violated() && !l.Pending {
			w.place.LeaveAndCall(queue.MaxPerLine) // they have become final, so all will get the same answer
		}
	}
	// Waiting is no rejection, but this is one, and has the penalties of any other.
	if w.hasPenalties() && !w.clientHasGone() {
		w.useRules(withPenalties)
		if err := w.stage.count(false); err != nil {
			return err
		}
	}
	w.leaveLine()
	w.addLinesToWaits()
	w.shortenWaits()
	return nil
}

// penalties says whether a rejection may stretch an elastic window.
type penalties bool

const (
	withPenalties    penalties = true
	withoutPenalties penalties = false
)

// useRules gives each op its rule for the present, as a period may end during a wait.
func (w *waiter) useRules(p penalties) {
	for i := range w.stage.limits {
		l := &w.stage.limits[i]
		l.Op.Rule = l.Tier.RuleFor(&w.stage.req.Identity.Anchor, w.room.now)
		if l.Op.Rule.Algorithm.HasLockout && p == withoutPenalties {
			rule := *l.Op.Rule
			rule.MaxLockout = rule.Interval
			l.Op.Rule = &rule
		}
	}
}

func (w *waiter) hasPenalties() bool {
	for i := range w.stage.limits {
		if w.stage.limits[i].Tier.Rule.Algorithm.HasLockout {
			return true
		}
	}
	return false
}
