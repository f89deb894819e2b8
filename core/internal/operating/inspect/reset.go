package inspect

import (
	"fmt"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/operating/counter"
	"github.com/ratelimit/ratelimit/core/internal/operating/operate"
	"github.com/ratelimit/ratelimit/core/store"
)

// Reset forgets a client's counters under the policies named, or without any those
// that no other client shares. It returns those that were in use, and the
// shared ones in use that it has kept. With dryRun it changes nothing.
func Reset(e *engine.Engine, req *decide.Request, policies []string, dryRun bool) (cleared, kept []Reading, err error) {
	readings, unknown, err := readAll(e, req)
	if err != nil {
		return nil, nil, err
	}
	for _, name := range policies {
		if err := checkResettable(req.Rules, name, unknown); err != nil {
			return nil, nil, err
		}
	}

	var counters []*counter.Counter
	for _, r := range readings {
		p := r.Tier.Policy
		byDefault := len(policies) == 0 && p.Kind != rules.Slots
		switch {
		case slices.Contains(policies, p.Name), byDefault && r.Key.Breadth == store.OneClient:
			counters = append(counters, r.counter)
			if r.InUse() {
				cleared = append(cleared, r)
			}
		case byDefault && r.Key.Breadth == store.Group && r.InUse():
			kept = append(kept, r)
		}
	}
	if dryRun {
		return cleared, kept, nil
	}
	if err := e.Access().Reset(req.Context, counters); err != nil {
		return nil, nil, storeError(err)
	}
	return cleared, kept, nil
}

func checkResettable(set *rules.Set, name string, unknown []*rules.Policy) error {
	p, err := operate.PolicyNamed(set, name)
	switch {
	case err != nil:
		return err
	case slices.Contains(unknown, p):
		return fmt.Errorf("%q counts by %s; give that", p.Name, keyOf(p))
	case p.Kind == rules.Slots:
		return fmt.Errorf("%q counts requests under way, which free their slots as they end; override it to allow more", p.Name)
	default:
		return nil
	}
}

// Uses describes the counters of a reset. Without the client's plan, it gives only their use.
func Uses(req *decide.Request, readings []Reading) []Counter {
	counters := []Counter{}
	for i := range readings {
		counter := counterOf(req, &readings[i])
		plans := readings[i].Tier.Policy.Spec.Plans
		_, planIsListed := plans[req.Identity.Plan]
		if len(plans) > 0 && !planIsListed && !counter.Banned {
			counter.Standing = Standing{Interval: counter.Interval, Used: counter.Used, State: dependsOnPlan}
		}
		counters = append(counters, counter)
	}
	return counters
}
