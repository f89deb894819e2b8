// Package ban is the algorithm of a policy's bans. A ban is a counter of its own,
// which goes to the store with the policy's, so that both decide in one step.
package ban

import (
	_ "embed"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

// day is how long after its end a ban makes the next one longer, in microseconds.
const day = 86_400_000_000

//go:embed ban.lua
var lua string

// Algorithm rejects during a ban. Time is the ban's end, and Count the number of
// bans in a row. Extra is zero once a request has been admitted since; until then,
// it is a time by which the window that was breached has long been over.
//
// The answer's Stamp is the number of bans that count against the key. Adjust with
// that stamp starts a ban of delta, unless there has been no admitted request since
// the last. Its rule's Interval is then the wait of the window.
var Algorithm = &algorithm.Algorithm{
	Name: "ban", Lua: lua,
	Step: func(_ *algorithm.Rule, s algorithm.State, now, cost int64) algorithm.Outcome {
		arms := cost > 0 && now >= s.Time && s.Extra > 0
		if arms {
			s.Extra = 0
		}
		return answer(s, now, arms)
	},
	Adjust: func(r *algorithm.Rule, s algorithm.State, now, stamp, delta int64) algorithm.Outcome {
		breach := delta > 0 && now >= s.Time && now >= s.Extra
		if breach {
			s.Record = algorithm.Record{Time: now + delta, Count: stamp + 1, Extra: now + max(delta, r.Interval) + day}
		}
		return answer(s, now, breach)
	},
}

// Rule is that of every Step.
var Rule = &algorithm.Rule{Algorithm: Algorithm, Limit: 1, Capacity: 1, Interval: day}

func answer(s algorithm.State, now int64, write bool) (out algorithm.Outcome) {
	out.State, out.Write, out.Wait = s, write, max(s.Time-now, 0)
	if out.Allowed, out.Reset = out.Wait == 0, out.Wait; s.Count > 0 {
		out.Expires = max(s.Time+day, s.Extra)
	}
	if out.Expires <= now {
		out.Remaining = 1
	}
	if now < s.Time+day {
		out.Stamp = s.Count
	}
	return out
}
