package ban

import (
	_ "embed"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

//go:embed pause.lua
var pauseLua string

// Pause is a ban without a history, which a receiver of outgoing calls has asked for. An Adjust
// makes it last for at least its delta from now. In the record, Time is its end.
var Pause = &algorithm.Algorithm{Name: "pause", Step: checkPause, Adjust: extendPause, Lua: pauseLua}

func checkPause(_ *algorithm.Rule, s algorithm.State, now, _ int64) (out algorithm.Outcome) {
	if now >= s.Time {
		out.Allowed = true
		out.Remaining = 1
		return out
	}
	out.State = s
	out.Expires = s.Time
	out.Wait = s.Time - now
	out.Reset = out.Wait
	return out
}

func extendPause(r *algorithm.Rule, s algorithm.State, now, _, length int64) algorithm.Outcome {
	ends := now + length
	extends := length > 0 && ends > s.Time
	if extends {
		s.Time = ends
	}
	out := checkPause(r, s, now, 0)
	out.Write = extends
	return out
}
