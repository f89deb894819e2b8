package decide

import (
	"log/slog"
	"slices"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/internal/deciding/queue"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file has a waiter's time in a line, between two questions to the counters.

const (
	// Where room hangs on another server's requests, the first in line asks again after
	// a time that doubles from firstPoll to lastPoll. Its own server's wake it at once.
	firstPoll = 10 * time.Millisecond
	lastPoll  = 200 * time.Millisecond
	// termsLast is how long the first in line goes by its terms and by the store's answer.
	termsLast = 500 * time.Millisecond
	// grace lets a line move up to a request whose time is over at that very moment.
	grace = 100 * time.Millisecond
)

var systemClock = clockwork.NewRealClock()

// join takes a place in the line of waitsFor, unless the request has one, or turns it away.
func (w *waiter) join() (next step) {
	l := w.waitsFor
	l.Pending = l.roomIsPending()
	if w.limitOfPlace() == l {
		return sleep
	}
	request := queue.Request{Line: l.line(), Cost: l.Op.Cost, Arrival: w.arrival}
	for i := range w.stage.limits {
		if own := &w.stage.limits[i]; own.boundsPlaces() {
			request.Demands = append(request.Demands, queue.Demand{Counter: own.Hash, Cost: own.Op.Cost})
		}
	}
	var err error
	w.place, err = w.room.queue.Join(request, w.place, w.isWorthWaiting)
	if err != nil {
		w.giveWay()
	}
	if w.place == nil {
		w.shortenWaits()
		return leave
	}
	return sleep
}

// roomIsPending reports whether a limit's room hangs on requests that are under way.
func (l *Limit) roomIsPending() bool {
	p := l.Tier.Policy
	mayGetRefunds := p.Open() && !l.Refuses()
	return l.Pending || p.Kind == rules.Slots || mayGetRefunds || !l.Answered()
}

// boundsPlaces reports whether a limit is one that can reject this client alone.
func (l *Limit) boundsPlaces() bool {
	p := l.Tier.Policy
	return l.Answered() && !p.Shadow && !l.Tier.Rule.Soft && p.Stored.Breadth != store.Everyone
}

// isWorthWaiting turns a request away that would not pass in time, once those ahead have had theirs.
// That also keeps a client from taking more places than its own limits will let it use.
func (w *waiter) isWorthWaiting(ahead queue.Ahead) bool {
	if l := w.waitsFor; !l.Pending {
		if wait := l.roomAfter(ahead.InLine); wait > w.timeLeft(l).Microseconds() {
			w.turnAway(l, wait)
			return false
		}
	}
	for i := range w.stage.limits {
		if l := &w.stage.limits[i]; l != w.waitsFor && l.boundsPlaces() && !w.hasRoomInTime(l, ahead.Demanded[l.Hash]) {
			w.turnAway(l, 0) // it hangs on the client's other requests
			return false
		}
	}
	return true
}

func (w *waiter) hasRoomInTime(l *Limit, costsAhead []int64) bool {
	if !l.roomIsPending() {
		return l.roomAfter(costsAhead) <= max(w.timeLeft(l).Microseconds(), 0)
	}
	free := l.Free
	for _, cost := range costsAhead {
		free -= cost
	}
	return w.stage.mayWaitFor(l) || l.Cost <= free
}

// addLinesToWaits adds to a rejection's waits the time for those in line, as a retry cannot overtake them.
func (w *waiter) addLinesToWaits() {
	for i := range w.stage.limits {
		l := &w.stage.limits[i]
		if l.verdict != rejected || l.roomIsPending() {
			continue
		}
		if ahead := w.room.queue.CostsIn(l.line()); len(ahead) > 0 {
			w.useRules(withoutPenalties) // as those in the line ask
			l.Wait = max(l.Wait, l.roomAfter(ahead))
		}
	}
}

// roomAfter returns the time until a limit has room for the request, if other costs go first.
// It runs the algorithm over the latest answer.
func (l *Limit) roomAfter(costs []int64) int64 {
	rule := l.Op.Rule
	state := l.Op.State()
	at := l.Op.Now
	state.Log = slices.Clip(state.Log) // the store may hold the same
	pass := func(cost int64) {
		out := rule.Algorithm.Step(rule, state, at, cost)
		if !out.Allowed {
			at += out.Wait
			out = rule.Algorithm.Step(rule, state, at, cost)
		}
		state = out.State
	}
	for _, cost := range costs {
		pass(min(cost, rule.Capacity))
	}
	pass(l.Op.Cost)
	return at - l.Op.Now
}

// sleep waits until there is something to do.
func (w *waiter) sleep() (next step) {
	if w.place.IsFirst() && !w.waitsFor.Violated() { // those in front have left meanwhile
		return askInTurn
	}
	alarm := w.alarm()
	defer alarm.Stop()
	reviewIsDue := time.Tick(termsLast)
	var graceEnds <-chan time.Time
	for {
		select {
		case <-w.place.Turn:
			return askInTurn
		case <-w.room.closing:
			return askInTurn // the answer will say so
		case <-alarm.Chan():
			if w.place.IsFirst() {
				return askInTurn
			}
			if w.timeLeft(w.waitsFor) > 0 { // it was first, until an earlier request moved into its line
				return ask
			}
			graceEnds = time.After(grace)
		case <-reviewIsDue:
			if w.place.IsFirst() {
				return askInTurn
			}
			if w.termsMayHaveChanged() {
				return review
			}
		case <-w.place.Ousted:
			w.giveWay()
			return leave
		case <-graceEnds:
			w.turnAway(w.waitsFor, 0)
			return leave
		case <-w.stage.req.Context.Done():
			w.turnAway(w.waitsFor, 0)
			return leave
		}
	}
}

// letOthersMoveFirst waits before a request leaves the middle of its line for other terms. If those
// are the whole line's, its turn comes meanwhile, and so all keep their order.
func (w *waiter) letOthersMoveFirst() (next step) {
	select {
	case <-w.place.Turn:
		return askInTurn
	case <-time.After(2 * termsLast):
	case <-w.room.closing:
	case <-w.stage.req.Context.Done():
	}
	return ask
}

// alarm rings when the first in line is due to ask, or when another's time is over.
func (w *waiter) alarm() clockwork.Timer {
	l := w.waitsFor
	switch first := w.place.IsFirst(); {
	case first && l.Pending:
		w.poll = min(max(2*w.poll, firstPoll), lastPoll)
		return systemClock.NewTimer(min(w.poll, w.timeLeft(l)))
	case first:
		return w.room.clock.NewTimer(clock.Duration(l.Wait))
	case l.Pending:
		return systemClock.NewTimer(w.timeLeft(l))
	default:
		return w.room.clock.NewTimer(w.timeLeft(l))
	}
}

// termsAreOld goes by their age too, as a plan or a RateFunc can change without a sign.
func (w *waiter) termsAreOld() bool {
	return w.termsHaveChanged() || time.Since(w.termsFrom) >= termsLast
}

func (w *waiter) termsHaveChanged() bool {
	return w.stage.req.Rules != w.room.inForce.Load() || !slices.Equal(w.stage.req.overrides, w.room.terms.OverridesOf(&w.stage.req))
}

// termsMayHaveChanged also holds wherever a plan or a RateFunc can change without a sign.
func (w *waiter) termsMayHaveChanged() bool {
	spec := &w.waitsFor.Tier.Policy.Spec
	return len(spec.Plans) > 0 || spec.RateFunc != nil || w.termsHaveChanged()
}

// giveWay turns the request away as there are no more places.
func (w *waiter) giveWay() {
	w.room.log.Seldom(slog.LevelWarn, w.waitsFor.Tier.Policy.Name, "too many requests are waiting, so the newest of the longest line are rejected; "+
		"if that is no flood, raise the limit or shorten the wait")
	w.turnAway(w.waitsFor, 0)
}

// turnAway has a limit reject the request, without asking the counters. A wait of zero is not known.
func (w *waiter) turnAway(by *Limit, wait int64) {
	for i := range w.stage.limits {
		if l := &w.stage.limits[i]; l != by && !l.Violated() {
			l.verdict = admitted
			l.Source = FromNobody // its numbers are out of date
		}
	}
	by.verdict = rejected
	by.Source = FromEngine
	by.Now = w.room.now()
	by.Free = min(by.Free, 0)
	by.Pending = wait <= 0
	by.Wait = wait
	by.Reset = wait
	if by.Pending {
		by.Wait = time.Second.Microseconds()
		by.Reset = 0
	}
}
