package core

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/clientip"
	"github.com/ratelimit/ratelimit/core/internal/rate"
	"github.com/ratelimit/ratelimit/core/internal/route"
	"github.com/ratelimit/ratelimit/core/store"
)

// Subject is whom Take, Peek and Reset are about.
type Subject struct {
	// Identity is never exempt here, as it may be a name that a client typed.
	Identity Identity
	// IP serves ip keys, and stands in for a missing part of any other. Without
	// it or a Request, ip keys count by the identity.
	IP netip.Addr
	// Cost is the units to take. Default: each policy's own.
	Cost int64
	// Endpoint serves endpoint keys, as in "GET /users/{id}".
	Endpoint string
	// Request, if set, supplies header and query keys, and the address if IP is
	// not set. Only an address read from it can be exempt, as only a request
	// shows whether its address is a proxy's.
	Request *http.Request
}

// noEndpoint is where calls from outside middleware count.
var noEndpoint = newEndpoint("")

// Take charges all the policies, or none. Each is a policy's name or a rate. An
// outage follows onStoreFailure and shows in the Outcome; an error is a bug.
func (e *Engine) Take(ctx context.Context, s Subject, policies ...string) (d Decision, err error) {
	e.expectHandlerRejections()
	if len(policies) == 1 && e.takeShortcut(&d, &s, policies[0]) {
		return d, nil
	}
	return e.decide(ctx, store.Take, &s, policies)
}

// Peek answers as Take would, but changes nothing, and reports what is left now.
func (e *Engine) Peek(ctx context.Context, s Subject, policies ...string) (Decision, error) {
	e.expectHandlerRejections()
	return e.decide(ctx, store.Peek, &s, policies)
}

// expectHandlerRejections keeps requests' state, as a rejection that a handler
// sends has to cover the middlewares' policies.
func (e *Engine) expectHandlerRejections() {
	if !e.keepState.Load() {
		e.keepState.Store(true)
	}
}

func (e *Engine) decide(ctx context.Context, verb store.Verb, s *Subject, policies []string) (Decision, error) {
	var f flow
	var space [8]binding
	list, err := f.forSubject(ctx, e, s, policies, space[:0])
	if err == nil {
		err = f.charge(verb, list, &Route{})
	}
	if err != nil {
		return Decision{Outcome: Unavailable}, err
	}
	f.decision.taken = e
	return f.decision, nil
}

// Reset forgets what the subject has used of the policies, on every plan. It
// returns an error if the store is down; the local fallback is cleared even then.
func (e *Engine) Reset(ctx context.Context, s Subject, policies ...string) error {
	var f flow
	list, err := f.forSubject(ctx, e, &s, policies, nil)
	if err != nil {
		return err
	}
	return f.reset(list, &Route{})
}

func (f *flow) reset(list []binding, rt *Route) (err error) {
	var c call
	for i := range list {
		b := &list[i]
		current, err := f.tierOf(b)
		if err != nil {
			return err
		}
		tiers := append(b.policy.tiers(), current)
		for j, t := range tiers {
			if t == nil || slices.ContainsFunc(tiers[:j], func(u *tier) bool { return u.counter == t.counter }) {
				continue
			}
			if err := f.addOp(&c, b, t, 0, rt); err != nil {
				return err
			}
		}
	}
	for ops := range slices.Chunk(c.ops, store.MaxOps) {
		err = errors.Join(err, f.engine.store.reset(f.ctx, ops))
	}
	if err != nil {
		return fmt.Errorf("ratelimit: resetting: %w", err)
	}
	return nil
}

// about readies the flow for a subject.
func (f *flow) about(ctx context.Context, e *Engine, s *Subject) error {
	f.engine, f.rules, f.ctx, f.endpoint = e, e.rules.Load(), ctx, noEndpoint
	f.identity, f.identified, f.cost = s.Identity, true, s.Cost
	if f.http = s.Request; s.IP.IsValid() || s.Request == nil {
		f.address, f.addressKnown = clientip.Client{Addr: clientip.Fold(s.IP), Source: clientip.Fallback}, true
	}
	if s.Endpoint != "" {
		pattern, err := route.ParseRule(s.Endpoint)
		if err != nil {
			return fmt.Errorf("the subject's endpoint: %w", err)
		}
		f.endpoint = endpointOf(pattern)
		f.endpoint.label = "" // it may be a client's text, and labels reach metrics
	}
	if s.Cost < 0 {
		return fmt.Errorf("the subject's cost is %d; use 1 or more, or 0 for the policy's own", s.Cost)
	}
	return nil
}

// forSubject readies the flow and appends the policies to list.
func (f *flow) forSubject(ctx context.Context, e *Engine, s *Subject, policies []string, list []binding) ([]binding, error) {
	if err := f.about(ctx, e, s); err != nil {
		return nil, fmt.Errorf("ratelimit: %w", err)
	}
	if len(policies) == 0 {
		return nil, errors.New("ratelimit: no policy was named; name at least one")
	}
	for _, name := range policies {
		bindings, err := f.rules.takeList(name)
		if err != nil {
			return nil, fmt.Errorf("ratelimit: %w", err)
		}
		if len(policies) == 1 {
			return bindings, nil
		}
		if list = append(list, bindings...); len(list) > maxList {
			return nil, fmt.Errorf("ratelimit: too many policies; name at most %d", maxList)
		}
	}
	return list, nil
}

// takeList returns the policies that one argument of Take stands for.
func (rs *ruleset) takeList(name string) ([]binding, error) {
	if list, ok := rs.takeLists.Get(name); ok || rs.unlimited {
		return list, nil
	}
	name = strings.Clone(name) // keeps the caller's arguments off the heap
	list, err := rs.listInCode("Take", []string{name}, site{id: "Take " + rate.Tidy(name)})
	if err != nil {
		return nil, err
	}
	if hasLimiter(list) {
		return nil, fmt.Errorf("%q is an own limiter, which only middleware can ask; call it yourself", name)
	}
	list, _ = rs.takeLists.Put(name, list)
	return list, nil
}
