package rules

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/deciding/period"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
)

const (
	// softLimit is the most that an algorithm can count.
	softLimit  = 1000 * rate.MaxLimit
	maxPercent = 1000
	maxShares  = 16
	week       = 7 * rate.Day
)

// Calendar has the ends of a tier's windows, where a store cannot compute them.
type Calendar struct {
	period.Period
	Anchored bool
	// current is the latest rule without an anchor.
	current atomic.Pointer[window]
}

// window is a calendar's rule for one anchor, until its period ends.
type window struct {
	calendar *Calendar
	anchor   time.Time
	rule     algorithm.Rule
}

// windows has the latest of many anchors, as a period's ends cost more than a decision.
var windows [1 << 14]atomic.Pointer[window]

// RuleFor returns the rule that a store counts by. now is called only for a calendar.
func (t *Tier) RuleFor(anchor *time.Time, now func() int64) *algorithm.Rule {
	if t.Calendar == nil {
		return t.Counted
	}
	return t.ruleAt(*anchor, now())
}

func (t *Tier) ruleAt(anchor time.Time, now int64) *algorithm.Rule {
	c := t.Calendar
	latest := &c.current
	if !c.Anchored || anchor.IsZero() {
		anchor = time.Time{}
	} else {
		latest = &windows[(uint64(anchor.UnixMicro())+uint64(t.Rule.Limit)+t.Counter)*0x9e3779b97f4a7c15>>50]
	}
	w := latest.Load()
	if w == nil || w.calendar != c || !w.anchor.Equal(anchor) || w.anchor.Location() != anchor.Location() || now < w.rule.Ends[0] || now >= w.rule.Ends[1] {
		w = &window{c, anchor, *t.Counted}
		w.rule.Ends = c.Ends(now, anchor)
		latest.Store(w)
	}
	return &w.rule
}

// Crossed returns the percentages of notifyAt that a rise in use has reached.
func (t *Tier) Crossed(from, to int64) (percentages []int) {
	for _, percent := range t.Policy.Spec.NotifyAt {
		if mark := (t.Rule.Capacity*int64(percent) + 99) / 100; from < mark && mark <= to {
			percentages = append(percentages, percent)
		}
	}
	slices.Sort(percentages)
	return slices.Compact(percentages)
}

// billing checks a policy's own options, and loads its zone.
func billing(ms *Mistakes, p *Policy) {
	spec := &p.Spec
	if p.zone = time.UTC; spec.Timezone != "" {
		zone, err := period.LoadZone(spec.Timezone)
		if p.zone = cmp.Or(zone, time.UTC); err != nil {
			ms.add(p.at.field("timezone"), "%v", err)
		} else if !spec.Align && !spec.Anchored {
			ms.add(p.at.field("timezone"), "a window that starts with its first request has no zone; add align: true, or remove timezone")
		}
	}
	if spec.Anchored && !p.canBe(algorithm.FixedWindow) {
		ms.add(p.at.field("anchored"), "only a fixed window can be anchored; use fixed-window, or remove anchored")
	}
	if len(spec.NotifyAt) > maxShares || len(spec.NotifyAt) > 0 && p.Concurrent {
		ms.add(p.at.field("notifyAt"), "notifyAt takes up to %d shares of a rate; shorten the list, or remove it", maxShares)
	}
	for i, percent := range spec.NotifyAt {
		if percent < 1 || percent > maxPercent {
			ms.add(p.at.field("notifyAt").index(i), "%d%% is out of range; use 1%% to %d%%", percent, maxPercent)
		}
	}
}

// canBe is also true of the stand-in for an unknown algorithm.
func (p *Policy) canBe(algorithms ...*algorithm.Algorithm) bool {
	return p.Algorithm.Name == "" || slices.Contains(algorithms, p.Algorithm)
}

// soften sets the rule that a tier is counted by.
func soften(ms *Mistakes, at place, t *Tier, plan Plan) {
	if t.Counted, t.Soft = &t.Rule, plan.Soft || t.Policy.Spec.Soft; !t.Soft {
		return
	}
	if !t.Policy.canBe(algorithm.FixedWindow, algorithm.SlidingWindow) {
		ms.add(at.field("soft"), "%s cannot count past its limit; use fixed-window or sliding-window, or remove soft", t.Policy.Algorithm.Name)
	}
	counted := t.Rule
	counted.Limit, counted.Capacity, t.Counted = softLimit, softLimit, &counted
}

// align puts a tier's windows on the clock or the calendar. The alignment is part
// of a counter's identity, and the zone and the anchor are not: changing them keeps its use.
func align(ms *Mistakes, t *Tier, r rate.Rate) {
	p := t.Policy
	switch {
	case !p.Spec.Align && !p.Spec.Anchored || !p.Algorithm.HasAlign:
		return
	case r.Months == 1:
		t.Rule.Align = algorithm.AlignMonth
	case rate.Day%r.Interval == 0:
		t.Rule.Align = algorithm.AlignClock
	case p.Spec.Anchored || r.Interval == week || r.Months > 0 && 12%r.Months == 0:
		t.Rule.Align = algorithm.AlignOther
	default:
		ms.add(p.at.field("align"), "%v does not fit the clock; use an interval that divides a day, or week, month or year, or remove align", r.Interval)
	}
	if t.Rule.Align != algorithm.AlignOther && p.zone == time.UTC && !p.Spec.Anchored {
		return
	}
	if !p.canBe(algorithm.FixedWindow) && !p.Spec.Anchored {
		ms.add(p.at.field("align"), "%s aligns only to the clock and the month in UTC; use fixed-window", p.Algorithm.Name)
	}
	t.Calendar = &Calendar{Period: period.Period{Months: r.Months, Interval: r.Interval, Zone: p.zone}, Anchored: p.Spec.Anchored}
}

// PeriodEnd returns the end of the period that now is in, or the zero time for a
// window that starts with its first request.
func (t *Tier) PeriodEnd(anchor time.Time, now int64) time.Time {
	p := period.Period{Interval: time.Duration(t.Rule.Interval) * time.Microsecond, Zone: time.UTC}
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
		p.Zone = anchor.Location()
	}
	return time.UnixMicro(p.Ends(now, anchor)[1]).In(p.Zone)
}
