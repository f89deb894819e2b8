package inspect

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/fromhttp"
	"github.com/ratelimit/ratelimit/core/internal/deciding/route"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/operate"
)

// Usage is one counter of a client's.
type Usage struct {
	decide.Check
	Key []string
	// Shared says that all clients spend it, and Personal that no other does.
	Shared, Personal bool
	PeriodEnd        time.Time

	binding rules.Binding
	counter decide.Counter
	// expected says that the client's requests are known to count here.
	expected, standIn bool
}

// InUse reports whether something is spent, or the key is banned.
func (u *Usage) InUse() bool { return u.Used() > 0 || u.Banned }

// read returns every counter that the client determines, and the policies whose keys it does not.
func read(e *decide.Engine, c *decide.Client) (found []Usage, unknown []*rules.Policy, err error) {
	if e.Overrides().Any() {
		e.FindOverrides(c)
	}
	seen := map[decide.CounterID]bool{}
	for _, candidate := range candidates(c.Rules, c.Endpoint) {
		key := describeKey(c, &candidate.Binding)
		if key.unknown {
			unknown = append(unknown, candidate.Policy)
			continue
		}
		counters, err := decide.CountersOf(e, c, &candidate.Binding, fromhttp.Lookup(c.HTTP))
		if err != nil {
			return nil, nil, err
		}
		for _, counter := range counters {
			if seen[counter.ID()] {
				continue
			}
			seen[counter.ID()] = true
			check, err := decide.Read(e, c, counter)
			if err != nil {
				return nil, nil, fmt.Errorf("ratelimit: the store: %w", err)
			}
			found = append(found, Usage{
				Check: check, Key: key.parts, Shared: !key.own, Personal: key.personal, PeriodEnd: decide.PeriodEnd(c, &check),
				binding: candidate.Binding, counter: counter, expected: !candidate.guess && counter.Current, standIn: key.standIn,
			})
		}
	}
	return found, unknown, nil
}

// Survey returns the counters that a client's requests count in, and any other that it has used.
func Survey(e *decide.Engine, c *decide.Client) ([]Usage, error) {
	found, _, err := read(e, c)
	return slices.DeleteFunc(found, func(u Usage) bool { return !u.InUse() && !u.expected }), err
}

// Reset forgets a client's counters under the policies named, or without any those
// that no other client shares. It returns those that were in use, and the
// shared ones in use that it has kept. With dryRun it changes nothing.
func Reset(e *decide.Engine, c *decide.Client, policies []string, dryRun bool) (cleared, kept []Usage, err error) {
	found, unknown, err := read(e, c)
	for i := 0; err == nil && i < len(policies); i++ {
		var p *rules.Policy
		if p, err = operate.PolicyNamed(c.Rules, policies[i]); slices.Contains(unknown, p) {
			err = fmt.Errorf("%q counts by %s; give that", p.Name, keyOf(p))
		} else if err == nil && p.Concurrent {
			err = fmt.Errorf("%q counts requests under way, which free their slots as they end; override it to allow more", p.Name)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	var counters []decide.Counter
	for _, u := range found {
		switch p := u.Tier.Policy; {
		case slices.Contains(policies, p.Name), len(policies) == 0 && u.Personal && !p.Concurrent:
			if counters = append(counters, u.counter); u.InUse() {
				cleared = append(cleared, u)
			}
		case len(policies) == 0 && u.InUse() && !u.Shared && !p.Concurrent:
			kept = append(kept, u)
		}
	}
	if !dryRun {
		if err := decide.Reset(e, c, counters); err != nil {
			return nil, nil, fmt.Errorf("ratelimit: the store: %w", err)
		}
	}
	return cleared, kept, nil
}

func keyOf(p *rules.Policy) string {
	parts := make([]string, len(p.Key))
	for i, part := range p.Key {
		parts[i] = part.String()
	}
	return strings.Join(parts, " and ")
}

// candidate is a policy at an endpoint where it may have counters. It is a guess
// if only the router could tell whether that endpoint exists.
type candidate struct {
	rules.Binding
	guess bool
}

func candidates(set *rules.Set, given *rules.Endpoint) (all []candidate) {
	add := func(list []rules.Binding, guess bool) {
		for _, b := range list {
			if b.Policy.Limiter == nil {
				all = append(all, candidate{b, guess && b.Policy.ByEndpoint()})
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(set.Named)) {
		b := rules.Bind(set.Named[name])
		b.Endpoint = rules.NoEndpoint
		add([]rules.Binding{b}, true)
	}
	if given != rules.NoEndpoint {
		limits := set.ByRoute(given.Pattern.Method, given.Pattern)
		if add(limits.All, false); limits.OnAnyMethod != nil {
			add(limits.OnAnyMethod.All, true)
		}
	}
	add(set.Unmatched.All, true)
	for _, r := range set.Rules {
		add(r.Limits.All, r.Pattern.Prefix)
		for method := route.Method(0); method < route.AnyMethod && r.Pattern.Method == route.AnyMethod && !r.Pattern.Prefix; method++ {
			add(set.ByRoute(method, r.Pattern).All, true)
		}
	}
	return all
}
