// Package decide decides one stage of a request: a list of limits that are charged all
// together or not at all.
//
// Middleware, Take, Wait, Peek, explain and replay all come through [Decider.Decide],
// which takes these steps:
//
//	blocks    overrides.go  an operator's block ends the request
//	terms     terms.go      each policy gets a rate, a cost and a key, and so becomes a limit
//	waiting   wait.go       a request that may wait does so in turn
//	counting  stage.go      the limits go to the counters in one call
//	result    stage.go      a rejection starts bans; an admission gets its receipt, and
//	                        is put to the application's own limiters (limiters.go); shares
//	                        of a limit that are reached send their notices (notices.go)
//	events    events.go     the observer, the log and the admin page are told
//
// The package knows no transport and no store.
package decide

import (
	"sync/atomic"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/budget"
	"github.com/ratelimit/ratelimit/core/internal/deciding/queue"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/internal/support/memo"
)

// Decider is what decisions are made with. Once its fields are set, it is safe for
// concurrent use.
type Decider struct {
	// InForce has the rules for new requests. Others keep theirs, unless they wait.
	InForce  atomic.Pointer[rules.Set]
	Counters *counting.Counters
	// SafetyNets are counters in this process; see safetynet.go.
	SafetyNets *counting.Counters
	Overrides  *overrides.Table
	Queue      queue.Queue
	Budget     budget.Budget

	Clock clockwork.Clock
	// Now reads Clock in microseconds.
	Now func() int64
	// Closing ends all waiting.
	Closing chan struct{}

	Log      *logbook.Log
	Observer api.Observer
	// Journal is what the admin page shows of this process. It is nil without a page.
	Journal atomic.Pointer[journal.Journal]

	asked askedClaims
	// slots counts, by policy, those that are held. It does so only for an observer.
	slots memo.Map[string, *atomic.Int64]
}

// Decide runs one stage. It adds a check for each policy to result, which has those
// of the request's earlier stages. An error is a bug; an outage shows in the result.
// A caller that may wait can also get ErrOldTerms, and has to call Request.EndWait.
func (d *Decider) Decide(req *Request, bindings []rules.Binding, result *Result) error {
	result.beginStage(req.Rules)
	err := d.try(req, bindings, result)
	if err == nil && !req.Peek {
		d.report(req, bindings, result)
	}
	return err
}

// try takes all the steps before the events.
func (d *Decider) try(req *Request, bindings []rules.Binding, result *Result) error {
	req.overrides = d.OverridesOf(req)
	if req.overrides != nil && d.rejectBlocked(req, result) {
		return nil
	}
	if len(bindings) == 1 && d.shortcut(req, &bindings[0], result) {
		return nil
	}

	s := newStage(d, req)
	defer s.recycle()
	if err := s.setTerms(bindings, result); err != nil {
		return err
	}
	if err := s.waitAndCount(req); err != nil {
		return err
	}
	return s.conclude(bindings, result)
}

// Idle reports whether Decide would do nothing with a list, whoever the client is.
func (d *Decider) Idle(bindings []rules.Binding) bool {
	return len(bindings) == 0 && !d.Overrides.Any()
}
