package decide

import (
	"cmp"
	"errors"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/deciding/queue"
)

// A request that may wait asks the counters as any other does. If they reject it, and all
// that do will have room in time, it joins the line of the one that keeps it longest. It asks
// again when it is first there. A request that finds others waiting only reads the counters,
// and goes behind them, so that it overtakes nobody.
//
// A wait is of one of two kinds. For a window or a bucket, the time of room is known.
// For slots and open charges it is pending: it hangs on requests that are under way.
//
// Terms can change meanwhile. So a request whose terms are old starts its stage anew before it
// asks, and keeps its place. line.go has the time in a line, patience.go how long that may be,
// and payload.go what becomes of its body.

// farStore is the time of a store's answer from which as many ask at once as have
// room. One after another they would fall behind the rate.
const farStore = 5 * time.Millisecond

// ErrOldTerms says that a request is still waiting. Its caller has to find its rules, identity
// and policies anew, and call Decide again.
var ErrOldTerms = errors.New("the terms are old")

// EndWait has to follow the last Decide of a stage that may wait. A second call does nothing.
func (req *Request) EndWait() {
	if req.wait != nil {
		req.Waited += req.wait.end()
		req.wait = nil
	}
}

// waiter takes a stage through the queue, on one set of terms.
type waiter struct {
	*stage
	// wait is nil until the request is found to have no room.
	*wait
	// waitsFor is the limit in whose line the request stands, or is about to.
	waitsFor *limit
}

// waitAndCount is count, after any wait that the caller and the policies allow. The stage works
// on a copy of req, and a wait changes that.
func (s *stage) waitAndCount(req *Request) error {
	if !s.mayWait() {
		return s.count(s.req.Peek)
	}
	defer func() { *req = s.req }() // also if the body's reader panics, so that Leave finds its memory
	w := waiter{stage: s, wait: s.req.wait}
	if w.wait != nil {
		w.termsFrom = time.Now()
		if waitsOn := w.resume(); !waitsOn || w.termsAreOld() {
			return w.endOrRenew(waitsOn)
		}
	}
	for {
		waitsOn, err := w.ask()
		if err != nil {
			return err
		}
		if !waitsOn || w.termsAreOld() {
			return w.endOrRenew(waitsOn)
		}
	}
}

func (w *waiter) endOrRenew(waitsOn bool) error {
	if waitsOn {
		return ErrOldTerms
	}
	w.leave() // now, as the own limiters and the observer may take their time
	return nil
}

// resume is for a request that has found its terms anew. It returns when that should ask, or
// false if it has been turned away.
func (w *waiter) resume() (waitsOn bool) {
	l := w.limitOfPlace()
	switch {
	case w.called || w.sawChange:
		return true
	case l != nil:
		w.waitsFor = l
		l.Pending = w.pending
		return w.sleep()
	default:
		w.sawChange = true
		return w.letOthersMoveFirst()
	}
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

// ask tries to take the stage. If the request has to wait, it returns true when it is time to ask again.
func (w *waiter) ask() (waitsOn bool, err error) {
	if w.wait != nil && w.req.Context.Err() != nil { // its client has gone
		w.turnAway(cmp.Or(w.limitOfPlace(), &w.limits[0]), 0)
		return false, nil
	}
	behindOthers := w.limitWithOthersInFront()
	var asked time.Time
	if w.wait != nil { // most requests never wait, and need not read the clock
		asked = time.Now()
	}
	w.useRules(withoutPenalties)
	if err := w.count(behindOthers != nil); err != nil {
		return false, err
	}
	if w.passed() && behindOthers == nil {
		w.leaveAdmitted(asked)
		return false, nil
	}

	w.beginWait()
	if w.passed() {
		w.waitsFor = behindOthers
	} else if !w.chooseLine() {
		return false, w.leaveRejected()
	}
	if w.mustRead() {
		return w.readPayload(), nil
	}
	return w.join() && w.sleep(), nil
}

// limitWithOthersInFront returns one in whose line the request has to wait its turn, or nil.
func (w *waiter) limitWithOthersInFront() *limit {
	if w.wait != nil && w.called && w.limitOfPlace() != nil {
		return nil
	}
	for i := range w.limits {
		if l := &w.limits[i]; w.mayWaitFor(l) && w.Queue.AnyBefore(l.line(), w.arrivalOrLatest()) {
			return l
		}
	}
	return nil
}

// limitOfPlace returns nil if the request has no place, or one on terms that it no longer has.
func (w *waiter) limitOfPlace() *limit {
	for i := range w.limits {
		if l := &w.limits[i]; w.place != nil && w.place.Line == l.line() {
			return l
		}
	}
	return nil
}

func (l *limit) line() queue.LineID {
	return queue.LineID{Counter: l.Hash, Limit: l.Tier.Rule.Limit, Capacity: l.Tier.Rule.Capacity}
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

// leaveAdmitted leaves the line, if the request was in one. asked is when it asked the store.
func (w *waiter) leaveAdmitted(asked time.Time) {
	if w.wait == nil {
		return
	}
	if l := w.limitOfPlace(); l != nil && time.Since(asked) > farStore {
		w.place.LeaveAndCall(l.Remaining() / max(l.Cost, 1))
	}
}

// leaveRejected ends the wait of a request that cannot fit in time.
func (w *waiter) leaveRejected() error {
	if l := w.limitOfPlace(); l != nil {
		waitedForOpenCharges := w.req.Patience == AsPolicySays && l.Tier.Policy.Spec.Wait == 0
		if waitedForOpenCharges && l.Violated() && !l.Pending {
			w.place.LeaveAndCall(queue.MaxPerLine) // they have become final, so all will get the same answer
		}
	}
	// Waiting is no rejection, but this is one, and has the penalties of any other.
	if w.hasPenalties() && w.req.Context.Err() == nil {
		w.useRules(withPenalties)
		if err := w.count(false); err != nil {
			return err
		}
	}
	w.leave()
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
