package rules

import (
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/deciding/period"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
)

// A store knows no time zones and no customer's anchor. So for a window that follows
// them we work out the period's ends, and send those with the rule. That costs more
// than a decision does, so each such rule is kept until its period is over.

const week = 7 * rate.Day

// Calendar has the ends of a tier's windows, where a store cannot compute them.
type Calendar struct {
	period.Period
	Anchored bool
	// unanchored is the latest rule for clients without an anchor.
	unanchored atomic.Pointer[periodRule]
}

// periodRule is a calendar's rule for one anchor and one period.
type periodRule struct {
	calendar *Calendar
	anchor   time.Time
	rule     algorithm.Rule
}

// anchoredRules has the latest rules for many anchors. One that meets another's
// entry takes it over.
var anchoredRules [1 << anchoredRulesBits]atomic.Pointer[periodRule]

const anchoredRulesBits = 14

// RuleFor returns the rule that a store counts by. now is called only for a calendar.
func (t *Tier) RuleFor(anchor *time.Time, now func() int64) *algorithm.Rule {
	if t.Calendar == nil {
		return &t.Rule
	}
	return t.ruleAt(*anchor, now())
}

func (t *Tier) ruleAt(anchor time.Time, now int64) *algorithm.Rule {
	entry := &t.Calendar.unanchored
	if t.Calendar.Anchored && !anchor.IsZero() {
		const spread = 0x9e3779b97f4a7c15 // Fibonacci hashing
		hash := (uint64(anchor.UnixMicro()) + uint64(t.Rule.Limit) + t.Counter) * spread
		entry = &anchoredRules[hash>>(64-anchoredRulesBits)]
	} else {
		anchor = time.Time{}
	}
	known := entry.Load()
	if known == nil || !known.serves(t.Calendar, anchor, now) {
		known = &periodRule{calendar: t.Calendar, anchor: anchor, rule: t.Rule}
		known.rule.Ends = t.Calendar.Ends(now, anchor)
		entry.Store(known)
	}
	return &known.rule
}

func (p *periodRule) serves(c *Calendar, anchor time.Time, now int64) bool {
	sameAnchor := p.anchor.Equal(anchor) && p.anchor.Location() == anchor.Location()
	return p.calendar == c && sameAnchor && p.rule.Ends[0] <= now && now < p.rule.Ends[1]
}

// PeriodEnd returns the end of the period that now is in, or the zero time for a
// window that starts with its first request.
func (t *Tier) PeriodEnd(anchor time.Time, now int64) time.Time {
	p := period.Period{Interval: clock.Duration(t.Rule.Interval), Zone: time.UTC}
	switch {
	case t.Calendar != nil:
		p = t.Calendar.Period
	case t.Rule.Align == algorithm.AlignMonth:
		p.Months = 1
	case t.Rule.Align == algorithm.AlignNone:
		return time.Time{}
	}
	if !t.Policy.Spec.Anchored {
		anchor = time.Time{}
	} else if !anchor.IsZero() {
		p.Zone = period.ZoneOf(anchor)
	}
	return time.UnixMicro(p.Ends(now, anchor)[1]).In(p.Zone)
}

// checkCalendar checks the options anchored and timezone, and loads the zone.
func checkCalendar(ms *mistakes, p *Policy) {
	p.zone = time.UTC
	if p.Spec.Timezone != "" {
		zone, err := period.LoadZone(p.Spec.Timezone)
		switch {
		case err != nil:
			ms.add(p.at.field("timezone"), "%v", err)
		case !p.Spec.Align && !p.Spec.Anchored:
			ms.add(p.at.field("timezone"), "a window that starts with its first request has no zone; add align: true, or remove timezone")
		default:
			p.zone = zone
		}
	}
	if p.Spec.Anchored && !p.canBe(algorithm.FixedWindow) {
		ms.add(p.at.field("anchored"), "only a fixed window can be anchored; use fixed-window, or remove anchored")
	}
}

// align puts a tier's windows on the clock or the calendar. The alignment is part
// of a counter's identity, and the zone and the anchor are not: changing them keeps its use.
func align(ms *mistakes, t *Tier, r rate.Rate) {
	p := t.Policy
	wanted := p.Spec.Align || p.Spec.Anchored
	if !wanted || !p.Algorithm.HasAlign {
		return
	}
	dividesYear := r.Months > 0 && 12%r.Months == 0
	switch {
	case r.Months == 1:
		t.Rule.Align = algorithm.AlignMonth
	case rate.Day%r.Interval == 0:
		t.Rule.Align = algorithm.AlignClock
	case p.Spec.Anchored || r.Interval == week || dividesYear:
		t.Rule.Align = algorithm.AlignOther
	default:
		ms.add(p.at.field("align"), "%v does not fit the clock; use an interval that divides a day, or week, month or year, or remove align", r.Interval)
	}

	storeKnowsEnds := t.Rule.Align != algorithm.AlignOther && p.zone == time.UTC && !p.Spec.Anchored
	if storeKnowsEnds {
		return
	}
	if !p.canBe(algorithm.FixedWindow) && !p.Spec.Anchored {
		ms.add(p.at.field("align"), "%s aligns only to the clock and the month in UTC; use fixed-window", p.Algorithm.Name)
	}
	t.Calendar = &Calendar{Period: period.Period{Months: r.Months, Interval: r.Interval, Zone: p.zone}, Anchored: p.Spec.Anchored}
}
