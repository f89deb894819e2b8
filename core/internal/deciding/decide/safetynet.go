package decide

import (
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// A route's rule may name a policy that is charged after authentication, while the
// route lacks the after-auth middleware. That policy would be silently off. So it has
// a safety net: the same rate, counted by address in this process.
//
// The first stage only reads the net. A request pays into it at its end, and only if
// it succeeded without reaching the after-auth middleware.

// SafetyNets reads and charges the nets, whose counters are in this process.
type SafetyNets struct {
	terms    *Terms
	counters *counting.Counters
}

// check has each of a stage's nets that is used up refuse the request.
func (n *SafetyNets) check(s *stage, earlier *Result) error {
	for i := range s.bindings {
		b := &s.bindings[i]
		if b.Policy.Kind != rules.SafetyNet || skips(&s.req, b.Policy, earlier) {
			continue
		}
		l := n.limitOf(&s.req, b)
		if err := n.counters.Peek(s.req.Context, []*counting.Op{&l.Op}); err != nil {
			return err
		}
		l.read(l.Op.Answer(), FromEngine)
		if l.Refuses() {
			s.refusals = append(s.refusals, l.Check)
		}
	}
	return nil
}

// Charge counts a request that got this status without reaching the after-auth middleware.
func (n *SafetyNets) Charge(req *Request, nets []rules.Binding, status int) {
	for i := range nets {
		b := &nets[i]
		if req.ExemptAddr || !b.Policy.Counts(status) {
			continue
		}
		if b.Policy.Spec.SkipFunc != nil {
			// The function may need the identity. If it fails without one, the request counts.
			if skip, _ := askSkipFunc(req, b); skip {
				continue
			}
		}
		l := n.limitOf(req, b)
		_ = n.counters.Take(req.Context, []*counting.Op{&l.Op}) // the next request's Peek reports a bug
	}
}

func (n *SafetyNets) limitOf(req *Request, b *rules.Binding) *Limit {
	tier := b.Policy.Base
	key, _ := n.terms.AppendKey(nil, req, b) // an address cannot fail
	return n.terms.NewLimit(req, b, tier, CounterOf(req, b, tier), key, b.Cost)
}
