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
	"github.com/ratelimit/ratelimit/core/internal/deciding/fromhttp"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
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

// describe fills in an empty Client.
func (s *Subject) describe(ctx context.Context, e *decide.Engine, c *decide.Client) error {
	c.Context, c.Rules, c.Endpoint, c.HTTP = ctx, e.Rules(), rules.NoEndpoint, s.Request
	c.Identity, c.Identified, c.Cost, c.Costs, c.Mode = rules.Identity(s.Identity), true, s.Cost, s.Costs, decide.Taking
	if s.Cost < 0 {
		return fmt.Errorf("ratelimit: the subject's cost is %d; use 1 or more, or 0 for the policy's own", s.Cost)
	}
	if s.Endpoint != "" {
		var err error
		if c.Endpoint, err = c.Rules.EndpointNamed(s.Endpoint); err != nil {
			return err
		}
	}
	if s.IP.IsValid() {
		c.Addr = clientip.Unembed(clientip.Fold(s.IP))
	} else if s.Request != nil {
		return fromhttp.Address(c, e.Log())
	}
	return nil
}

func checkCosts(costs map[string]int64, list []rules.Binding) error {
	for name, cost := range costs {
		if !slices.ContainsFunc(list, func(b rules.Binding) bool { return b.Policy.Name == name && !b.Policy.Concurrent }) {
			return fmt.Errorf("ratelimit: Costs has %q, which is not among the rates of this call; name it there too, or remove it", name)
		}
		if cost < 0 {
			return fmt.Errorf("ratelimit: the cost of %q is %d; use 0 or more", name, cost)
		}
	}
	return nil
}

// limitsOf returns the policies that the arguments of Take stand for. It appends
// to list only if there are several.
func limitsOf(set *rules.Set, policies []string, list []rules.Binding) ([]rules.Binding, error) {
	if len(policies) == 0 {
		return nil, errors.New("ratelimit: no policy was named; name at least one")
	}
	for _, name := range policies {
		bindings, err := set.TakeList(name)
		if err != nil {
			return nil, fmt.Errorf("ratelimit: %w", publicError(err))
		}
		if len(policies) == 1 {
			return bindings, nil
		}
		if list = append(list, bindings...); len(list) > rules.MaxList {
			return nil, fmt.Errorf("ratelimit: too many policies; name at most %d", rules.MaxList)
		}
	}
	return list, nil
}
