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

// addSafetyNet adds a net to the stage if it is used up, which rejects the request.
func (s *stage) addSafetyNet(b *rules.Binding) error {
	l := s.safetyNetOf(&s.req, b)
	if err := s.SafetyNets.Peek(s.req.Context, []*counting.Op{&l.op}); err != nil {
		return err
	}
	l.read(l.op.Answer(), FromEngine)
	if l.Refuses() {
		s.limits = append(s.limits, *l)
	}
	return nil
}

// ChargeSafetyNets counts a request that got this status without reaching the
// after-auth middleware.
func (d *Decider) ChargeSafetyNets(req *Request, nets []rules.Binding, status int) {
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
		l := d.safetyNetOf(req, b)
		_ = d.SafetyNets.Take(req.Context, []*counting.Op{&l.op}) // the next request's Peek reports a bug
	}
}

func (d *Decider) safetyNetOf(req *Request, b *rules.Binding) *limit {
	tier := b.Policy.Base
	key, _ := d.appendKey(nil, req, b) // an address cannot fail
	l := new(limit)
	l.set(d, req, b, tier, counterOf(req, b, tier, &Result{}), key, b.Cost)
	l.counter = 0 // it is in other counters than the stage's, and takes no number from them
	return l
}
