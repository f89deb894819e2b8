// Package reset is the algorithm of the mark that a Reset leaves beside a counter. By that
// a server knows which of its charges have been cleared, and must not be refunded.
//
// In the record, Time is that of the latest reset, and Count its number. Each engine numbers
// its resets in order, from a random start.
package reset

import (
	_ "embed"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

//go:embed reset.lua
var lua string

// Algorithm leaves a mark in an Adjust. The rule's Holder is the reset's number, and its
// Interval how long the mark stays.
var Algorithm = &algorithm.Algorithm{Name: "reset", Step: read, Adjust: write, Lua: lua}

func read(r *algorithm.Rule, s algorithm.State, now, _ int64) (out algorithm.Outcome) {
	out.Allowed = true
	if now >= s.Time+r.Interval {
		out.Remaining = 1 // there is no record worth keeping
		return out
	}
	out.State = s
	out.Expires = s.Time + r.Interval
	return out
}

func write(r *algorithm.Rule, s algorithm.State, now, _, _ int64) algorithm.Outcome {
	s.Record = algorithm.Record{Time: now, Count: r.Holder}
	out := read(r, s, now, 0)
	out.Write = true
	return out
}
