package main

import (
	_ "embed"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

//go:embed classic.lua
var classicLua string

// classic is a fixed window whose end every request moves to one interval from
// now. That is its flaw: a steady client never sees the window end. Time is the
// window's end, Count the units used, and Extra the window's start.
var classic = &algorithm.Algorithm{Name: "classic-elastic", Step: step, Adjust: adjust, Lua: classicLua}

func step(r *algorithm.Rule, s algorithm.State, now, cost int64) algorithm.Outcome {
	w := open(s.Record, now)
	allowed := w.Count+cost <= r.Limit
	if allowed {
		w.Count += cost
	}
	if cost > 0 {
		w.Time = max(w.Time, now+r.Interval)
	}
	return answer(r, w, now, cost, allowed, cost > 0)
}

// adjust refunds only to the window that was charged, which the stamp names.
func adjust(r *algorithm.Rule, s algorithm.State, now, stamp, delta int64) algorithm.Outcome {
	w := open(s.Record, now)
	write := delta > 0 || w.Extra == stamp
	if write {
		w.Count = min(max(w.Count+delta, 0), 1e15)
	}
	if delta > 0 {
		w.Time = max(w.Time, now+r.Interval)
	}
	return answer(r, w, now, 0, true, write)
}

func open(w algorithm.Record, now int64) algorithm.Record {
	if now >= w.Time {
		return algorithm.Record{Time: now, Extra: now}
	}
	return w
}

func answer(r *algorithm.Rule, w algorithm.Record, now, cost int64, allowed, write bool) algorithm.Outcome {
	out := algorithm.Outcome{Write: write, State: algorithm.State{Record: w}, Expires: w.Time}
	out.Allowed = allowed
	out.Remaining = max(r.Limit-w.Count, 0)
	out.Stamp = w.Extra
	if w.Count > 0 {
		out.Reset = w.Time - now
	}
	if w.Count+cost > r.Limit {
		out.Wait = w.Time - now
	}
	return out
}
