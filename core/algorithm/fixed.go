package algorithm

import (
	"slices"
	"time"
)

// FixedWindow admits Limit units per window. Time is the window's end and
// Count the units used.
var FixedWindow = &Algorithm{
	Name:     "fixed-window",
	Step:     fixedStep,
	Adjust:   fixedAdjust,
	Lua:      lua("fixed.lua"),
	HasAlign: true,
}

func fixedStep(r *Rule, s State, now, cost int64) (out Outcome) {
	w := fixedWindow(r, s.Record, now)
	out.Allowed = r.Soft || w.Count+cost <= r.Limit
	if out.Allowed {
		w.Count = addCount(w.Count, cost)
	}
	// A rejection's wait goes by the window's new end, so that end is saved too.
	cutShort := w.Time < s.Time
	out.Write = cost > 0 && (out.Allowed || cutShort)
	out.endWindow(r, w, now, cost, w.Time)
	return out
}

func fixedAdjust(r *Rule, s State, now, stamp, delta int64) (out Outcome) {
	w := fixedWindow(r, s.Record, now)
	startsWithARequest := r.Align == AlignNone && r.Ends[0] == 0
	// Backdated use opens the window that it was counted in. If it began before the request
	// that has opened this one, so did the window. If it had ended by then, it is dropped.
	switch backdated := r.UsedUntil > now; {
	case backdated && w.Count == 0:
		w.Time = r.UsedUntil
	case backdated && startsWithARequest && r.UsedUntil < w.Time && r.usedBefore(w.Time-r.Interval):
		out.Allowed = true
		out.endWindow(r, w, now, 0, stamp)
		return out
	case backdated && startsWithARequest:
		w.Time = min(w.Time, r.UsedUntil)
	}
	sameWindow := stamp == w.Time || startsWithARequest && stamp > w.Time
	if !sameWindow {
		stamp = w.Time
	}
	out.Write = delta > 0 || sameWindow // a refund counts only in its own window
	if out.Write {
		w.Count = addCount(w.Count, delta)
	}
	out.Allowed = true
	out.endWindow(r, w, now, 0, stamp)
	return out
}

// fixedWindow returns the stored window, or an empty one if that is over or unused.
func fixedWindow(r *Rule, w Record, now int64) Record {
	switch {
	case r.Ends[0] != 0:
		return windowByEnds(r, w, now)
	case now < w.Time && w.Count > 0:
		return w
	case r.Align == AlignClock:
		return Record{Time: now - now%r.Interval + r.Interval}
	case r.Align == AlignMonth:
		return Record{Time: MonthEnds(now)[1]}
	default:
		return Record{Time: now + r.Interval}
	}
}

// maxSkew is how far apart the clocks that share a counter may be. fixed.lua has it too.
const maxSkew = 300_000_000

// windowByEnds cuts an open window short if the ends have changed, as with a new
// anchor, but not one that a clock which is ahead has opened for the next period.
func windowByEnds(r *Rule, w Record, now int64) Record {
	next := now + r.Interval // for a store whose clock is ahead of them all
	if i := slices.IndexFunc(r.Ends[:], func(end int64) bool { return end > now }); i >= 0 {
		next = r.Ends[i]
	}
	if now >= w.Time || w.Count == 0 {
		return Record{Time: next}
	}
	openedAhead := w.Time >= r.Ends[2] && r.Ends[1]-now <= maxSkew
	if w.Time != r.Ends[1] && !openedAhead {
		w.Time = min(w.Time, next)
	}
	return w
}

// MonthEnds returns the start of a time's calendar month in UTC, and of the next
// two. It is for a store whose steps have no calendar.
func MonthEnds(now int64) (ends [3]int64) {
	year, month, _ := time.UnixMicro(now).UTC().Date()
	for i := range ends {
		ends[i] = time.Date(year, month+time.Month(i), 1, 0, 0, 0, 0, time.UTC).UnixMicro()
	}
	return ends
}

// endWindow completes the outcome for a window that frees all its Count at
// once, at its Time.
func (out *Outcome) endWindow(r *Rule, w Record, now, cost, stamp int64) {
	out.Stamp = stamp
	// A window whose every charge was refunded is deleted, as if it had never opened.
	if w.Count > 0 {
		out.State.Record = w
		out.Expires = w.Time
	}
	out.report(r, now, cost, r.Limit-w.Count, func(int64) int64 { return w.Time })
}
