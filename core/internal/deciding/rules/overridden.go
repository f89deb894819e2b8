package rules

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
)

// This file makes the tiers that the configuration does not list: those of a
// RateFunc, of an operator's override and of a grant. Each is made once.

// TierOf returns a policy at a rate of the caller's, or nil for off.
func (p *Policy) TierOf(plan api.Plan) (*Tier, error) {
	if t, ok := p.unlisted.Get(plan); ok {
		return t, nil
	}
	var ms mistakes
	t := compileTier(&ms, p.at.field("RateFunc"), p, plan)
	if err := ms.orNil(); err != nil {
		return nil, err
	}
	return p.unlisted.Put(plan, t), nil
}

// Overridden returns a policy at an operator's rate, or nil for off. It keeps the
// counter, and whether the client's plan is soft.
func (p *Policy) Overridden(text string, soft bool) (*Tier, error) {
	plan := api.Plan{Rate: text, Soft: soft}
	if p.Kind == Slots && !isWord(text, "off") {
		number := strings.TrimSpace(strings.TrimSuffix(text, "concurrent"))
		n, err := strconv.ParseInt(number, 10, 64)
		if err != nil || n == 0 {
			return nil, fmt.Errorf("%q limits concurrent requests; give a number such as 20, or off", p.Name)
		}
		plan = api.Plan{Concurrent: n}
	}
	t, err := p.TierOf(plan)
	if ms, ok := errors.AsType[api.Mistakes](err); ok {
		return nil, errors.New(ms[0].Message)
	}
	if t != nil && !slices.Contains(p.counters, t.Counter) {
		return nil, fmt.Errorf("%.80q would start a fresh count, as %q has no such interval; use that of %s", text, p.Name, p.Base.Rate)
	}
	return t, nil
}

type grant struct {
	tier  *Tier
	units int64
}

// Plus returns a fixed window with more units.
func (t *Tier) Plus(units int64) *Tier {
	if t.Rule.Algorithm != algorithm.FixedWindow {
		return t
	}
	if more, ok := t.Policy.granted.Get(grant{t, units}); ok {
		return more
	}
	more := *t
	more.Rule.Limit = min(t.Rule.Limit+units, rate.MaxLimit)
	more.Rule.Capacity = more.Rule.Limit
	if t.Calendar != nil { // the rules that it keeps have the old limit
		more.Calendar = &Calendar{Period: t.Calendar.Period, Anchored: t.Calendar.Anchored}
	}
	more.Text = Describe(&more)
	return t.Policy.granted.Put(grant{t, units}, &more)
}
