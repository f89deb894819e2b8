package inspect

import (
	"fmt"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/operate"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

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
	// Rejects says that this limit would reject a request. It is no operator's block.
	Rejects     bool  `json:"blocked"`
	Banned      bool  `json:"banned"`
	WaitSeconds int64 `json:"waitSeconds"`
	// Rate and State are the same in words.
	Rate  string `json:"rate"`
	State string `json:"state"`
}

func standingOf(ch *decide.Check, anchor time.Time) Standing {
	s := Standing{
		Limit:        ch.Tier.Rule.Limit,
		Used:         new(ch.Used()),
		Remaining:    new(ch.Remaining()),
		ResetSeconds: clock.Seconds(ch.Reset),
		Rejects:      ch.Violated(),
		Banned:       ch.Banned,
		Rate:         rateOf(ch.Tier),
		State:        stateOf(ch),
	}
	if ch.Tier.Policy.Kind != rules.Slots {
		s.Interval = intervalOf(ch.Tier)
	}
	if ch.Refuses() {
		s.WaitSeconds = clock.Seconds(ch.Wait)
	}
	// Without the client's anchor, only an open window shows when its period ends.
	if !ch.Tier.Policy.Spec.Anchored || !anchor.IsZero() || ch.Used() > 0 {
		s.PeriodEnd = ch.PeriodEnd(anchor)
	}
	if !s.PeriodEnd.IsZero() {
		s.State += "; the period ends " + s.PeriodEnd.Format(operate.TimeLayout)
	}
	return s
}

func intervalOf(t *rules.Tier) string { return rate.SpellInterval(clock.Duration(t.Rule.Interval)) }

func rateOf(t *rules.Tier) string {
	if t.Policy.Kind == rules.Slots {
		return fmt.Sprint(t.Rule.Limit, " concurrent")
	}
	interval := intervalOf(t)
	if _, written, _ := strings.Cut(t.Rate, "/"); t.Rule.Align >= algorithm.AlignMonth && written != "" {
		interval = strings.TrimSpace(written) // a calendar's month is no number of days
	}
	return fmt.Sprint(t.Rule.Limit, "/", interval)
}

func stateOf(ch *decide.Check) string {
	switch {
	case ch.Refuses() && ch.Tier.Policy.Shadow:
		return "a shadow that would reject"
	case ch.Banned:
		return fmt.Sprint("banned for ", inWords(ch.Wait))
	case ch.Pending:
		return "all slots taken"
	case ch.Refuses():
		return fmt.Sprint("used up for ", inWords(ch.Wait))
	case ch.Overage():
		return fmt.Sprint("soft, over by ", ch.Used()-ch.Tier.Rule.Limit)
	case ch.Used() == 0:
		return "unused"
	case ch.Reset > 0:
		return fmt.Sprint("in use, more is free in ", inWords(ch.Reset))
	default:
		return "in use"
	}
}

func inWords(microseconds int64) string {
	return spell.Duration(time.Duration(clock.Seconds(microseconds)) * time.Second)
}
