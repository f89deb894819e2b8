package backlog

import (
	"slices"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file has all that the backlog knows of the algorithms.

// slicesPerWindow is how finely a moving window's use is delivered. All requests of one
// slice get the time of its first, so they leave the window a little early.
const slicesPerWindow = 8

var builtin = algorithm.Builtin()

func isBuiltin(r *algorithm.Rule) bool { return slices.Contains(builtin, r.Algorithm) }

// spanOf returns when the use that a local answer has counted began, and when it is over.
func spanOf(op *store.Op) (stamp, until int64) {
	out := &op.Outcome
	switch op.Rule.Algorithm {
	case algorithm.MovingWindow:
		return out.Stamp, out.Stamp + op.Rule.Interval
	case algorithm.SlidingWindow:
		return out.Stamp, out.Stamp + 2*op.Rule.Interval
	default:
		return out.Stamp, max(out.Expires, 1)
	}
}

// hasOneWindow reports whether all of a counter's use is over at the same time.
func hasOneWindow(r *algorithm.Rule) bool {
	return r.Algorithm != algorithm.MovingWindow && r.Algorithm != algorithm.SlidingWindow
}

// joins reports whether use at a stamp can be delivered with a change that is not over.
func joins(r *algorithm.Rule, c *Change, stamp int64) bool {
	if r.Algorithm == algorithm.MovingWindow {
		return c.stamp <= stamp && stamp <= c.stamp+r.Interval/slicesPerWindow
	}
	return stamp == c.stamp || hasOneWindow(r)
}

// refillTime returns how long a bucket takes to get some tokens back. It has their sign.
func refillTime(r *algorithm.Rule, tokens int64) int64 {
	const longest = 1 << 50 // 35 years
	exact := float64(tokens) * float64(r.Interval) / float64(r.Limit)
	return int64(min(max(exact, -longest), longest))
}

// canUndo reports whether a charge can be taken back.
func canUndo(r *algorithm.Rule) bool { return r.Algorithm.Adjust != nil }

// usedAt returns the time that a store is to take for that of a change's latest use.
//
// A store drops use from before its present window, which may have belonged to the one
// before. But servers find the store's return at slightly different times, and the first may
// open a window that the others' use belongs to. So use counts as a little later than it was.
func usedAt(r *algorithm.Rule, c *Change) int64 {
	const most = 5_000_000
	return c.latest + min(r.Interval/100, most)
}
