package algorithm

// SlidingWindow estimates the last interval from two aligned windows: all of
// the current one, and the part of the previous one that the interval still
// covers. Time is the current window's start, Count its use and Extra the
// previous window's use.
var SlidingWindow = &Algorithm{
	Name:   "sliding-window",
	Step:   slidingStep,
	Adjust: slidingAdjust,
	Lua:    lua("sliding.lua"),
}

func slidingStep(r *Rule, s State, now, cost int64) (out Outcome) {
	w := slidingWindows(r, s.Record, now)
	free := slidingFree(r, w, now)
	if out.Allowed = cost <= free; out.Allowed && cost > 0 {
		w.Count += cost
		free -= cost
		out.Write = true
	}
	out.Stamp = w.Time
	out.endSliding(r, w, now, cost, free)
	return out
}

func slidingAdjust(r *Rule, s State, now, stamp, delta int64) (out Outcome) {
	w := slidingWindows(r, s.Record, now)
	out.Allowed, out.Stamp = true, w.Time
	switch {
	case stamp == w.Time-r.Interval:
		w.Extra, out.Stamp, out.Write = addCount(w.Extra, delta), stamp, true
	case stamp == w.Time || delta > 0:
		w.Count, out.Write = addCount(w.Count, delta), true
	}
	out.endSliding(r, w, now, 0, slidingFree(r, w, now))
	return out
}

// slidingWindows moves the two windows forward to now.
func slidingWindows(r *Rule, w Record, now int64) Record {
	switch {
	case now < w.Time+r.Interval:
		return w
	case now < w.Time+2*r.Interval:
		return Record{Time: w.Time + r.Interval, Extra: w.Count}
	default:
		return Record{Time: now - now%r.Interval}
	}
}

// slidingFree rounds the previous window's part up, which for whole costs
// admits exactly what the unrounded sum does.
func slidingFree(r *Rule, w Record, now int64) int64 {
	previous, fraction := mulDiv(w.Extra, w.Time+r.Interval-max(now, w.Time), r.Interval)
	return r.Limit - w.Count - previous - min(fraction, 1)
}

func (out *Outcome) endSliding(r *Rule, w Record, now, cost, free int64) {
	out.State.Record, out.Expires = w, w.Time+2*r.Interval
	out.report(r, now, cost, free, func(n int64) int64 {
		end, room, fading := w.Time+r.Interval, r.Limit-w.Count-n, w.Extra
		if room < 0 { // not in this window: the current one has to fade too
			end, room, fading = end+r.Interval, r.Limit-n, w.Count
		}
		left, _ := mulDiv(room, r.Interval, fading)
		return end - left
	})
}
