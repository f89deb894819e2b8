package core

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/httpmessage"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/engine"
)

// Subject is whom Take, Wait, Peek and Reset are about.
type Subject struct {
	// Identity is never exempt here, as it may be a name that a client typed.
	Identity Identity
	// IP serves ip keys, and stands in for a missing part of any other. Without
	// it or a Request, ip keys count by the identity.
	IP netip.Addr
	// Cost is the units to take. Default: each policy's own.
	Cost int64
	// Costs has the units for single policies, by name, and wins over Cost.
	Costs map[string]int64
	// Endpoint serves endpoint keys, as in "GET /users/{id}".
	Endpoint string
	// Request, if set, supplies header and query keys, and the address if IP is
	// not set. Only an address read from it can be exempt, as only a request
	// shows whether its address is a proxy's.
	Request *http.Request
}

// describe fills in a request about the subject.
func (s *Subject) describe(ctx context.Context, e *engine.Engine, req *decide.Request) (err error) {
	if s.Cost < 0 {
		return fmt.Errorf("ratelimit: the subject's cost is %d; use 1 or more, or 0 for the policy's own", s.Cost)
	}
	req.Context = ctx
	req.Rules = e.Rules()
	req.Identity = s.Identity
	req.Identified = true
	req.Cost = s.Cost
	req.Costs = s.Costs
	req.Endpoint, err = req.Rules.EndpointNamed(s.Endpoint)
	if err != nil {
		return err
	}
	if s.Request != nil {
		req.Message = httpmessage.Of(s.Request)
	}
	if s.IP.IsValid() {
		req.Addr = clientip.Unembed(clientip.Fold(s.IP))
	} else if s.Request != nil {
		return req.ReadAddress(e.Log)
	}
	return nil
}

func checkCosts(req *decide.Request, bindings []rules.Binding) error {
	if req.Rules.Unlimited {
		return nil
	}
	for name, cost := range req.Costs {
		isThatRate := func(b rules.Binding) bool { return b.Policy.Name == name && b.Policy.Kind != rules.Slots }
		if !slices.ContainsFunc(bindings, isThatRate) {
			return fmt.Errorf("ratelimit: Costs has %q, which is not among the rates of this call; name it there too, or remove it", name)
		}
		if cost < 0 {
			return fmt.Errorf("ratelimit: the cost of %q is %d; use 0 or more", name, cost)
		}
	}
	return nil
}

// bindingsOf returns the policies that the arguments of Take stand for.
func bindingsOf(set *rules.Set, policies []string) (all []rules.Binding, err error) {
	if len(policies) == 0 {
		return nil, errors.New("ratelimit: no policy was named; name at least one")
	}
	for i, name := range policies {
		bindings, err := set.TakeList(name)
		if err != nil {
			return nil, fmt.Errorf("ratelimit: %w", err)
		}
		if len(policies) == 1 {
			return bindings, nil
		}
		all = append(slices.Grow(all, len(policies)-i), bindings...)
		if len(all) > rules.MaxList {
			return nil, fmt.Errorf("ratelimit: too many policies; name at most %d", rules.MaxList)
		}
	}
	return all, nil
}
