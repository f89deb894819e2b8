package inspect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
	"github.com/ratelimit/ratelimit/core/store"
)

const dependsOnPlan = "depends on the plan"

// Status is what the store says of a client that an operator has described,
// perhaps in part. It states nothing that hangs on the rest.
type Status struct {
	Counters  []Counter      `json:"counters"`
	Overrides []api.Override `json:"overrides"`
	// LeftOut has the policies whose keys were not given, each with its key.
	LeftOut map[string]string `json:"leftOut"`
	Note    string            `json:"note,omitempty"`
}

// Counter is one of a client's. If its plan is not known, Plans has how it would
// stand on each, and Standing only what holds on all.
type Counter struct {
	// ID is counter.Counter's PublicID, and Kept says that the counter has rejected the client lately.
	ID     string   `json:"id"`
	Kept   bool     `json:"kept,omitempty"`
	Policy string   `json:"policy"`
	Key    []string `json:"key"`
	Shared bool     `json:"shared"`
	Standing
	Plans []Standing `json:"plans,omitempty"`
}

// Rows returns the counter's standings.
func (c *Counter) Rows() []Standing {
	if len(c.Plans) > 0 {
		return c.Plans
	}
	return []Standing{c.Standing}
}

// Forget drops the numbers, for a counter that was read by a stand-in.
func (c *Counter) Forget(why string) {
	c.Standing = Standing{Limit: c.Limit, Interval: c.Interval, Rate: c.Rate, State: why}
	c.Plans = nil
}

// NewStatus returns one that has nothing yet.
func NewStatus() *Status {
	return &Status{Counters: []Counter{}, Overrides: []api.Override{}, LeftOut: map[string]string{}}
}

// StatusOf reads a client's counters and overrides.
func StatusOf(e *engine.Engine, req *decide.Request) (*Status, error) {
	if err := e.Overrides.Sync(req.Context); err != nil {
		return nil, storeError(err)
	}
	readings, unknown, err := readAll(e, req)
	if err != nil {
		return nil, err
	}
	s := NewStatus()
	s.Note = UnknownPlan(req.Rules, req.Identity.Plan)
	for _, o := range e.Decider.Terms.OverridesOf(req) {
		s.Overrides = append(s.Overrides, *o)
	}
	for _, p := range unknown {
		s.LeftOut[p.Name] = keyOf(p)
	}

	planIsKnown := req.Identity.Plan != "" && s.Note == ""
	for i := range readings {
		r := &readings[i]
		p := r.Tier.Policy
		switch {
		case r.isGuess():
			s.LeftOut[p.Name] = keyOf(p)
		case !r.worthShowing():
		case planIsKnown || len(p.Spec.Plans) == 0:
			s.Counters = append(s.Counters, counterOf(req, r))
		case !s.has(r): // each interval of its plans has a reading, and one shows them all
			counter, err := onEveryPlan(e, req, r)
			if err != nil {
				return nil, storeError(err)
			}
			s.Counters = append(s.Counters, counter)
		}
	}
	return s, nil
}

func (s *Status) has(r *Reading) bool {
	return slices.ContainsFunc(s.Counters, func(c Counter) bool {
		return c.Policy == r.Tier.Policy.Name && slices.Equal(c.Key, r.Key.Parts)
	})
}

// UnknownPlan returns a note if the rules have plans, and not this one.
func UnknownPlan(set *rules.Set, plan string) string {
	plans := set.Plans()
	if plan == "" || len(plans) == 0 || slices.Contains(plans, plan) {
		return ""
	}
	return fmt.Sprintf("No policy names the plan %.80q, so such a client has each policy's own rate; if it is misspelt, %s", plan, spell.Fix(plan, plans))
}

// counterOf describes a counter on the plan that it was read by.
func counterOf(req *decide.Request, r *Reading) Counter {
	return Counter{
		ID:       r.CounterID(),
		Policy:   r.Tier.Policy.Name,
		Key:      r.Key.Parts,
		Shared:   r.Key.Breadth == store.Everyone,
		Standing: standingOf(&r.Check, req.Identity.Anchor),
	}
}

// onEveryPlan describes a counter of a client whose plan is not known.
func onEveryPlan(e *engine.Engine, req *decide.Request, r *Reading) (Counter, error) {
	c := counterOf(req, r)
	c.Remaining = nil
	c.State = dependsOnPlan
	listed := slices.Sorted(maps.Keys(r.Tier.Policy.Spec.Plans))
	for _, plan := range append([]string{""}, listed...) {
		s, err := standingOnPlan(e, *req, &r.binding, plan)
		if err != nil {
			return c, err
		}
		s.Plan = cmp.Or(plan, "any other plan")
		c.Plans = append(c.Plans, s)

		c.Rejects = c.Rejects && s.Rejects
		c.Banned = c.Banned && s.Banned
		c.WaitSeconds = min(c.WaitSeconds, s.WaitSeconds)
	}
	return c, nil
}

func standingOnPlan(e *engine.Engine, req decide.Request, b *rules.Binding, plan string) (Standing, error) {
	req.Identity.Plan = plan
	counters, err := e.Access().Of(&req, b)
	if err != nil || !counters[0].Current {
		return Standing{Rate: "off", State: "not limited"}, err
	}
	check, err := e.Access().Read(req.Context, counters[0])
	if err != nil {
		return Standing{}, err
	}
	return standingOf(&check, req.Identity.Anchor), nil
}

// keyOf names what a policy counts by.
func keyOf(p *rules.Policy) string {
	parts := make([]string, len(p.Key))
	for i, part := range p.Key {
		parts[i] = part.String()
	}
	return strings.Join(parts, " and ")
}
