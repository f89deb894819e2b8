// Package ban is the algorithm of a policy's bans. A ban is a counter of its own,
// which goes to the store with the policy's, so that both decide in one step.
//
// A key is banned at its first rejection after an admitted request. So a ban, once
// started, disarms the counter, and the next admitted request arms it again. A client
// that only keeps knocking at a used-up window earns no second ban. The counter also
// arms itself, a day after both the ban and that window are over.
//
// In the record, Time is the ban's end and Count the number of bans in a row. Extra
// is zero while the counter is armed, and else the time at which it arms itself.
package ban

import (
	_ "embed"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

// day is how long after its end a ban makes the next one longer, in microseconds.
const day = 86_400_000_000

//go:embed ban.lua
var lua string

// Algorithm rejects during a ban. An Adjust starts a ban that lasts for its delta.
var Algorithm = &algorithm.Algorithm{Name: "ban", Step: check, Adjust: start, Lua: lua}

// Rule is that of every Take and Peek.
var Rule = &algorithm.Rule{Algorithm: Algorithm, Limit: 1, Capacity: 1, Interval: day}

// StartRule is that of an Adjust, for a window that is used up for this long. The
// counter stays disarmed until well after that.
func StartRule(windowWait int64) *algorithm.Rule {
	rule := *Rule
	rule.Interval = max(windowWait, 1)
	return &rule
}

// Armed reports whether, by the answer to a Take, a rejection now starts a ban.
func Armed(out *algorithm.Outcome, now int64) bool { return now >= out.State.Extra }

// InARow returns the number of bans that count against the key, by the answer to a Take.
func InARow(out *algorithm.Outcome, now int64) int64 { return inARow(out.State, now) }

func inARow(s algorithm.State, now int64) int64 {
	if now >= s.Time+day {
		return 0
	}
	return s.Count
}

func check(_ *algorithm.Rule, s algorithm.State, now, cost int64) algorithm.Outcome {
	arms := cost > 0 && now >= s.Time && s.Extra > 0
	if arms {
		s.Extra = 0
	}
	return answer(s, now, arms)
}

func start(r *algorithm.Rule, s algorithm.State, now, _, length int64) algorithm.Outcome {
	starts := length > 0 && now >= s.Time && now >= s.Extra
	if starts {
		s.Count = inARow(s, now) + 1
		s.Time = now + length
		s.Extra = now + max(length, r.Interval) + day
	}
	return answer(s, now, starts)
}

func answer(s algorithm.State, now int64, write bool) (out algorithm.Outcome) {
	out.State = s
	out.Write = write
	out.Wait = max(s.Time-now, 0)
	out.Reset = out.Wait
	out.Allowed = out.Wait == 0
	if s.Count > 0 {
		out.Expires = max(s.Time+day, s.Extra)
	}
	if out.Expires <= now {
		out.Remaining = 1 // the key has no record worth keeping
	}
	return out
}
