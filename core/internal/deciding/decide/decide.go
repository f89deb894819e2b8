// Package decide decides one stage of a request: a list of limits that are charged all
// together or not at all.
//
// Middleware, Take, Wait, Peek, explain and replay all come through [Decider.Decide]. It
// takes these steps, each of which is a part with only the means that it needs:
//
//	terms        terms.go      each policy gets a rate, a cost and a key, and so becomes a
//	                           limit; an operator's block refuses the request (overrides.go)
//	safety nets  safetynet.go  one that is used up refuses it too
//	waiting      wait.go       a request that may wait does so in turn
//	counting     stage.go      the limits go to the counters in one call
//	bans         bans.go       a rejection may start one
//	receipt      receipt.go    an admitted request gets its receipt
//	limiters     limiters.go   the application's own are asked
//	notices      notices.go    shares of a limit that are reached send theirs
//	events       events.go     the observer and the log are told
//
// The package knows no transport and no store.
package decide

import (
	"sync/atomic"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/queue"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
)

// Means are what a Decider works with.
type Means struct {
	// InForce has the rules for new requests. Others keep theirs, unless they wait.
	InForce  atomic.Pointer[rules.Set]
	Counters *counting.Counters
	// SafetyNets are counters in this process.
	SafetyNets *counting.Counters
	Overrides  *overrides.Table
	Queue      queue.Queue

	Clock clockwork.Clock
	// Now reads Clock in microseconds.
	Now func() int64
	// Closing ends all waiting.
	Closing chan struct{}

	Log      *logbook.Log
	Observer api.Observer
}

// Decider takes a stage through the steps. It is safe for concurrent use.
type Decider struct {
	Terms      Terms
	SafetyNets SafetyNets
	Books      Books
	Notices    Notices

	counters *counting.Counters
	room     waitingRoom
	events   events
}

// New returns a Decider on means that are complete.
func New(m *Means) *Decider {
	d := &Decider{counters: m.Counters}
	d.events = events{observer: m.Observer, log: m.Log}
	d.Terms = Terms{overrides: m.Overrides, now: m.Now, log: m.Log}
	d.SafetyNets = SafetyNets{terms: &d.Terms, counters: m.SafetyNets}
	d.Notices = Notices{counters: m.Counters, now: m.Now, events: &d.events}
	d.Books = Books{counters: m.Counters, clock: m.Clock, now: m.Now, log: m.Log, events: &d.events, notices: &d.Notices}
	d.room = waitingRoom{queue: &m.Queue, inForce: &m.InForce, terms: &d.Terms, clock: m.Clock, now: m.Now, closing: m.Closing, log: m.Log}
	return d
}

// Renew is called from time to time while a request waits. It brings the Request up to date
// with the rules in force and with the client's identity, and returns the stage's policies anew.
type Renew func() ([]rules.Binding, error)

// Decide runs one stage. It adds a check for each policy to result, which has those of the
// request's earlier stages, and returns the policies that the stage had in the end. renew
// may be nil for a request that cannot wait. An error is a bug; an outage shows in the result.
func (d *Decider) Decide(req *Request, bindings []rules.Binding, result *Result, renew Renew) (_ []rules.Binding, err error) {
	result.beginStage(req.Rules)
	req.overrides = d.Terms.OverridesOf(req)
	if len(bindings) != 1 || !d.shortcut(req, &bindings[0], result) {
		bindings, err = d.longWay(req, bindings, result, renew)
	}
	if err == nil && !req.Peek {
		d.events.tellStage(req, result)
	}
	return bindings, err
}

// longWay takes all the steps before the events.
func (d *Decider) longWay(req *Request, bindings []rules.Binding, result *Result, renew Renew) ([]rules.Binding, error) {
	s := newStage(d.counters, req, bindings)
	defer s.recycle()
	if err := d.prepare(s, result); err != nil {
		return nil, err
	}
	var err error
	if s.mayWait() {
		err = d.waitAndCount(s, req, result, renew)
	} else {
		err = s.count(req.Peek)
	}
	if err != nil {
		return nil, err
	}
	return s.bindings, d.conclude(s, result)
}

// prepare gives a stage its limits, and finds what refuses it whatever the counters say.
func (d *Decider) prepare(s *stage, earlier *Result) error {
	if block, blocked := d.Terms.blockOf(&s.req); blocked {
		s.refusals = append(s.refusals, block)
		return nil
	}
	if err := d.Terms.addLimits(s, earlier); err != nil {
		return err
	}
	return d.SafetyNets.check(s, earlier)
}

// waitAndCount keeps the caller's request in step with the stage's copy, as a wait changes both.
func (d *Decider) waitAndCount(s *stage, req *Request, result *Result, renew Renew) error {
	defer func() { *req = s.req }() // also if the body's reader panics, so that Leave finds its memory
	return d.room.waitAndCount(s, func() error {
		*req = s.req
		bindings, err := renew()
		if err != nil {
			return err
		}
		result.Rules = req.Rules
		req.overrides = d.Terms.OverridesOf(req)
		s.begin(d.counters, req, bindings)
		return d.prepare(s, result)
	})
}

// conclude makes the result of the counters' answers, and of the own limiters'.
func (d *Decider) conclude(s *stage, result *Result) error {
	s.startBans()
	s.addChecksTo(result)
	if s.req.Peek {
		return nil
	}
	if !result.Allows() {
		d.Notices.afterStage(s, false)
		return nil
	}
	firstEntry := result.Receipt.len()
	d.Books.writeReceipt(s, result)
	err := askLimiters(s, result, &d.Books)
	if err != nil || !result.Allows() {
		result.Receipt.undo(s.req.Context, func(i int, _ *entry) bool { return i >= firstEntry })
		return err
	}
	d.Notices.afterStage(s, true)
	return nil
}
