package adapter

import (
	"context"
	"iter"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/engine"
)

// state is what one engine's middlewares have done with one request. It is the
// context that the first of them hands on, and so lives as long as that does.
type state struct {
	context.Context
	// outer is another engine's state, or that of the request which sent this one.
	outer  *state
	engine *engine.Engine
	// message is the request as it was handed on.
	message api.Message

	// reachedAuth says that the after-auth middleware was reached, whatever it said.
	reachedAuth atomic.Bool

	// mu guards the rest. A middleware may run in a goroutine of its own, as under a timeout.
	mu sync.Mutex
	// rules are those in force when the request began, or when it last waited.
	rules  *rules.Set
	waited time.Duration
	// policies are those of the route, once a first or second stage has found them.
	policies *rules.RoutePolicies
	// path is the request's at its latest visit.
	path     string
	identity api.Identity
	addr     netip.Addr
	// identified says that the after-auth middleware has admitted the request.
	identified bool
	// hasAddr says that addr has been read, and exemptAddr that it is exempt.
	hasAddr, exemptAddr bool
	outcome             outcome
	checks              []decide.Check
	visits              []visit
}

// visit is a middleware that has admitted the request.
type visit struct {
	stage    *Stage
	exchange Exchange
	receipt  *decide.Receipt
	// left says that the middleware has returned.
	left bool
}

type stateKey struct{}

func newState(m api.Message, outer *state, e *engine.Engine, set *rules.Set) *state {
	// One allocation has room for the usual two stages.
	room := new(struct {
		state
		twoChecks [2]decide.Check
		twoVisits [2]visit
	})
	s := &room.state
	s.Context = m.Context()
	s.outer = outer
	s.engine = e
	s.rules = set
	s.checks = room.twoChecks[:0]
	s.visits = room.twoVisits[:0]
	s.message = m.WithContext(s)
	return s
}

// Value implements context.Context.
func (s *state) Value(key any) any {
	if key == (stateKey{}) {
		return s
	}
	return s.Context.Value(key)
}

// stateIn returns the innermost state of a context, or nil.
func stateIn(ctx context.Context) *state {
	s, _ := ctx.Value(stateKey{}).(*state)
	return s
}

// of returns an engine's innermost state, from s outwards, or nil.
func (s *state) of(e *engine.Engine) *state {
	for s != nil && s.engine != e {
		s = s.outer
	}
	return s
}

// perEngine yields each engine's innermost state, from s outwards.
func (s *state) perEngine() iter.Seq[*state] {
	return func(yield func(*state) bool) {
		for at := s; at != nil; at = at.outer {
			if s.of(at.engine) == at && !yield(at) {
				return
			}
		}
	}
}

// resume copies into a pass how far its request has come, unless it is a sub-request.
// A pass works on that copy, so that no function of the application's runs under the lock.
func (s *state) resume(p *Pass, rt *Route) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.continuedBy(p, rt) {
		return false
	}
	p.req.Rules = s.rules
	p.req.Waited = s.waited
	p.req.Addr = s.addr
	p.req.ExemptAddr = s.exemptAddr
	p.hasAddr = s.hasAddr
	if s.identified {
		p.req.Identify(s.identity)
	}
	p.policies = s.policies
	p.result().Resume(s.checks)
	return true
}

// enter notes that a pass has admitted the request, and returns the index of its visit.
func (s *state) enter(p *Pass) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules = p.req.Rules
	s.waited = p.req.Waited
	s.addr = p.req.Addr
	s.exemptAddr = p.req.ExemptAddr
	s.hasAddr = p.hasAddr
	if p.stage.kind == afterAuth {
		s.identity = p.req.Identity
		s.identified = true
	}
	s.policies = p.policies
	s.path = p.req.Message.URL().Path
	s.checks = p.result().AppendTo(s.checks[:0])
	s.visits = append(s.visits, visit{stage: p.stage, exchange: p.exchange, receipt: p.result().Receipt})
	return len(s.visits) - 1
}

// leave notes that a visit's middleware has returned.
func (s *state) leave(visit int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.visits[visit].left = true
}

// appendReceipts appends those of the request's stages so far.
func (s *state) appendReceipts(all []*decide.Receipt) []*decide.Receipt {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.visits {
		if v.receipt != nil {
			all = append(all, v.receipt)
		}
	}
	return all
}

// appendChecks appends those of the request's stages so far.
func (s *state) appendChecks(all []decide.Check) []decide.Check {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append(all, s.checks...)
}

func (s *state) currentRules() *rules.Set {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rules
}

func (s *state) address() (_ netip.Addr, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addr, s.hasAddr
}

// awaitsHandler reports whether a message at a stage is this request, on its way to
// its first handler.
func (s *state) awaitsHandler(stage *Stage, m api.Message) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.visits {
		if v.stage == stage || v.left {
			return false
		}
	}
	return sameTarget(s.message, m)
}
