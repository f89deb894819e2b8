package inspect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/fromhttp"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

// Status is what the store says of a client that an operator has described,
// perhaps in part. It states nothing that hangs on the rest.
type Status struct {
	Counters  []Counter             `json:"counters"`
	Overrides []*overrides.Override `json:"overrides"`
	// LeftOut has the policies whose keys were not given, each with its key.
	LeftOut map[string]string `json:"leftOut"`
	Note    string            `json:"note,omitempty"`
}

// Counter is one of a client's. If its plan is not known, Plans has how it would
// stand on each, and Standing only what holds on all.
type Counter struct {
	Policy string   `json:"policy"`
	Key    []string `json:"key"`
	Shared bool     `json:"shared"`
	Standing
	Plans []Standing `json:"plans,omitempty"`
}

// Standing is the use against one limit.
type Standing struct {
	Plan     string `json:"plan,omitempty"`
	Limit    int64  `json:"limit"`
	Interval string `json:"interval"`
	// Used and Remaining are null where they are not known.
	Used         *int64    `json:"used"`
	Remaining    *int64    `json:"remaining"`
	ResetSeconds int64     `json:"resetSeconds"`
	PeriodEnd    time.Time `json:"periodEnd,omitzero"`
	Blocked      bool      `json:"blocked"`
	Banned       bool      `json:"banned"`
	WaitSeconds  int64     `json:"waitSeconds"`
	// Rate and State are the same in words.
	Rate  string `json:"rate"`
	State string `json:"state"`
}

// TimeLayout is how a time is shown to an operator.
const TimeLayout = "2006-01-02 15:04:05 MST"

// Rows returns the counter's standings.
func (c *Counter) Rows() []Standing {
	if len(c.Plans) > 0 {
		return c.Plans
	}
	return []Standing{c.Standing}
}

// Forget drops the numbers, for a counter that was read by a stand-in.
func (c *Counter) Forget(why string) {
	c.Standing, c.Plans = Standing{Limit: c.Limit, Interval: c.Interval, Rate: c.Rate, State: why}, nil
}

// StatusOf reads a client's counters.
func StatusOf(e *decide.Engine, c *decide.Client) (s Status, err error) {
	if err := e.Overrides().Sync(c.Context); err != nil {
		return s, fmt.Errorf("ratelimit: the store: %w", err)
	}
	found, unknown, err := read(e, c)
	s = Status{Counters: []Counter{}, Overrides: append([]*overrides.Override{}, e.FindOverrides(c)...), LeftOut: map[string]string{}}
	for _, p := range unknown {
		s.LeftOut[p.Name] = keyOf(p)
	}
	s.Note = UnknownPlan(c.Rules, c.Identity.Plan)
	var shown []string
	for i := 0; err == nil && i < len(found); i++ {
		u := &found[i]
		switch p, id := u.Tier.Policy, fmt.Sprint(u.Tier.Policy.Name, u.Key); {
		case u.standIn && !u.InUse():
			s.LeftOut[p.Name] = keyOf(p)
		case !u.InUse() && !u.expected:
		case len(p.Spec.Plans) == 0 || c.Identity.Plan != "" && s.Note == "":
			s.Counters = append(s.Counters, CounterOf(c, u))
		case !slices.Contains(shown, id):
			counter := CounterOf(c, u)
			err = addPlans(&counter, e, *c, u)
			s.Counters, shown = append(s.Counters, counter), append(shown, id)
		}
	}
	return s, err
}

// UnknownPlan returns a note if the rules have plans, and not this one.
func UnknownPlan(set *rules.Set, plan string) string {
	if plans := set.Plans(); plan != "" && len(plans) > 0 && !slices.Contains(plans, plan) {
		return fmt.Sprintf("No policy names the plan %.80q, so such a client has each policy's own rate; if it is misspelt, %s", plan, spell.Fix(plan, plans))
	}
	return ""
}

// CounterOf describes a counter on the plan that it was read by.
func CounterOf(c *decide.Client, u *Usage) Counter {
	return Counter{Policy: u.Tier.Policy.Name, Key: u.Key, Shared: u.Shared, Standing: standingOf(c, &u.Check)}
}

// addPlans reads the counter as each plan would.
func addPlans(counter *Counter, e *decide.Engine, c decide.Client, u *Usage) error {
	for _, plan := range append([]string{""}, slices.Sorted(maps.Keys(u.Tier.Policy.Spec.Plans))...) {
		c.Identity.Plan = plan
		counters, err := decide.CountersOf(e, &c, &u.binding, fromhttp.Lookup(c.HTTP))
		standing := Standing{Rate: "off", State: "not limited"}
		if err == nil && counters[0].Current {
			var check decide.Check
			check, err = decide.Read(e, &c, counters[0])
			standing = standingOf(&c, &check)
		}
		if err != nil {
			return fmt.Errorf("ratelimit: the store: %w", err)
		}
		standing.Plan = cmp.Or(plan, "any other plan")
		counter.Plans = append(counter.Plans, standing)
	}
	all := &counter.Standing
	all.Remaining, all.State = nil, "depends on the plan"
	for _, s := range counter.Plans {
		all.Blocked, all.Banned, all.WaitSeconds = all.Blocked && s.Blocked, all.Banned && s.Banned, min(all.WaitSeconds, s.WaitSeconds)
	}
	return nil
}

func standingOf(c *decide.Client, ch *decide.Check) Standing {
	t, used, remaining := ch.Tier, ch.Used(), ch.Remaining()
	s := Standing{
		Limit: t.Rule.Limit, Interval: rate.SpellInterval(time.Duration(t.Rule.Interval) * time.Microsecond), Used: &used, Remaining: &remaining,
		ResetSeconds: clock.Seconds(ch.Reset), Blocked: ch.Violated(), Banned: ch.Banned,
	}
	if s.Rate = fmt.Sprint(s.Limit, "/", s.Interval); t.Policy.Concurrent {
		s.Rate, s.Interval = fmt.Sprint(s.Limit, " concurrent"), ""
	} else if _, written, _ := strings.Cut(t.Rate, "/"); t.Rule.Align >= algorithm.AlignMonth && written != "" {
		s.Rate = fmt.Sprint(s.Limit, "/", strings.TrimSpace(written))
	}
	if !t.Policy.Spec.Anchored || !c.Identity.Anchor.IsZero() || used > 0 {
		s.PeriodEnd = decide.PeriodEnd(c, ch)
	}
	if ch.Refuses() {
		s.WaitSeconds = clock.Seconds(ch.Wait)
	}
	if s.State = stateOf(ch, &s); !s.PeriodEnd.IsZero() {
		s.State += "; the period ends " + s.PeriodEnd.Format(TimeLayout)
	}
	return s
}

func stateOf(ch *decide.Check, s *Standing) string {
	switch wait := time.Duration(s.WaitSeconds) * time.Second; {
	case ch.Refuses() && ch.Tier.Policy.Shadow:
		return "a shadow that would reject"
	case ch.Banned:
		return fmt.Sprint("banned for ", wait)
	case ch.Pending:
		return "all slots taken"
	case ch.Refuses():
		return fmt.Sprint("blocked for ", wait)
	case ch.Overage():
		return fmt.Sprint("soft, over by ", *s.Used-s.Limit)
	case *s.Used == 0:
		return "unused"
	case s.ResetSeconds > 0:
		return fmt.Sprint("more in ", time.Duration(s.ResetSeconds)*time.Second)
	default:
		return "in use"
	}
}

// Uses describes the counters of a reset. Without the client's plan, it gives only their use.
func Uses(c *decide.Client, found []Usage) []Counter {
	counters := []Counter{}
	for i := range found {
		counter := CounterOf(c, &found[i])
		if plans := found[i].Tier.Policy.Spec.Plans; len(plans) > 0 && plans[c.Identity.Plan] == (rules.Plan{}) && !counter.Banned {
			counter.Standing = Standing{Interval: counter.Interval, Used: counter.Used, State: "depends on the plan"}
		}
		counters = append(counters, counter)
	}
	return counters
}
