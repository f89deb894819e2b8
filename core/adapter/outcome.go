package adapter

import (
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
)

// outcome is how a request's stages have ended together.
type outcome struct {
	worst api.Outcome
	// checked says that any of them had a policy.
	checked bool
}

func (o outcome) and(other outcome) outcome {
	return outcome{worst: decide.Worse(o.worst, other.worst), checked: o.checked || other.checked}
}

// tellOutcome tells the observer once of each request. Later middlewares return first, and
// leave their outcomes in the state for the first to tell.
func (p *Pass) tellOutcome() {
	all := outcome{worst: p.result().Outcome(), checked: p.result().Len() > 0}
	s := p.state
	if p.brief != nil {
		s = p.brief.stateIfMade()
	}
	if s != nil {
		all = s.addOutcome(all)
	}
	if e := p.stage.engine; all.checked && !p.continues {
		logbook.Notify(e.Log, e.Observer.Request, all.worst)
	}
}

func (s *state) addOutcome(o outcome) outcome {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outcome = s.outcome.and(o)
	return s.outcome
}

func (b *briefState) stateIfMade() *state {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.whole
}
