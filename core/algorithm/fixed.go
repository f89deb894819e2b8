package algorithm

import "time"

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
	if out.Allowed = w.Count+cost <= r.Limit; out.Allowed && cost > 0 {
		w.Count += cost
		out.Write = true
	}
	out.endWindow(r, w, now, cost, w.Time)
	return out
}

func fixedAdjust(r *Rule, s State, now, stamp, delta int64) (out Outcome) {
	w := fixedWindow(r, s.Record, now)
	if out.Write = delta > 0 || w.Time == stamp; out.Write {
		w.Count = addCount(w.Count, delta)
	}
	out.Allowed = true
	out.endWindow(r, w, now, 0, w.Time)
	return out
}

// fixedWindow returns the stored window, or an empty one if that is over.
func fixedWindow(r *Rule, w Record, now int64) Record {
	switch {
	case now < w.Time:
		return w
	case r.Align == AlignClock:
		return Record{Time: now - now%r.Interval + r.Interval}
	case r.Align == AlignMonth:
		year, month, _ := time.UnixMicro(now).UTC().Date()
		return Record{Time: time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()}
	default:
		return Record{Time: now + r.Interval}
	}
}

// endWindow completes the outcome for a window that frees all its Count at
// once, at its Time.
func (out *Outcome) endWindow(r *Rule, w Record, now, cost, stamp int64) {
	out.State.Record, out.Expires, out.Stamp = w, w.Time, stamp
	out.report(r, now, cost, r.Limit-w.Count, func(int64) int64 { return w.Time })
}
