// Package inspect finds, reads and resets the counters of a client that an operator
// has described.
//
// A store cannot list one client's counters. So this package goes through the rules for
// every place where the client could have one (candidates.go), and reads each.
package inspect

import (
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/operating/counter"
)

// Reading is what the store says of one counter of a client's.
type Reading struct {
	decide.Check
	Key       counter.Key
	PeriodEnd time.Time

	binding rules.Binding
	counter *counter.Counter
	// expected says that the client's requests are known to count here.
	expected bool
}

// CounterID is counter.Counter's PublicID.
func (r *Reading) CounterID() string { return r.counter.PublicID() }

// InUse reports whether something is spent, or the key is banned.
func (r *Reading) InUse() bool { return r.Used() > 0 || r.Banned }

// isGuess reports whether the description lacks a part of the key, which the client's requests
// may well have. An empty counter by address then says nothing of their use.
func (r *Reading) isGuess() bool { return r.Key.StandIn && !r.InUse() }

func (r *Reading) worthShowing() bool { return r.InUse() || r.expected && !r.isGuess() }

// Survey returns the counters that a client's requests count in, and any other that it has used.
func Survey(e *engine.Engine, req *decide.Request) ([]Reading, error) {
	readings, _, err := readAll(e, req)
	return slices.DeleteFunc(readings, func(r Reading) bool { return !r.worthShowing() }), err
}

// readAll reads every counter that the client's description settles. It also returns the
// policies whose keys that leaves unknown.
func readAll(e *engine.Engine, req *decide.Request) (readings []Reading, unknown []*rules.Policy, err error) {
	seen := map[counter.ID]bool{}
	for _, c := range candidates(req.Rules, req.Endpoint) {
		key := counter.DescribeKey(req, &c.Binding)
		if key.Unknown {
			unknown = append(unknown, c.Policy)
			continue
		}
		counters, err := e.Access().Of(req, &c.Binding)
		if err != nil {
			return nil, nil, err
		}
		for _, counter := range counters {
			if seen[counter.ID()] {
				continue
			}
			seen[counter.ID()] = true
			check, err := e.Access().Read(req.Context, counter)
			if err != nil {
				return nil, nil, storeError(err)
			}
			readings = append(readings, Reading{
				Check:     check,
				Key:       key,
				PeriodEnd: check.PeriodEnd(req.Identity.Anchor),
				binding:   c.Binding,
				counter:   counter,
				expected:  counter.Current && !c.guess,
			})
		}
	}
	return readings, unknown, nil
}

func storeError(err error) error { return fmt.Errorf("ratelimit: the store: %w", err) }
