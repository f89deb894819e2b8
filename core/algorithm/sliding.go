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
	out.Allowed = r.Soft || cost <= free
	out.Write = out.Allowed && cost > 0
	if out.Write {
		counted := addCount(w.Count, cost)
		free -= counted - w.Count
		w.Count = counted
	}
	out.Stamp = w.Time
	out.endSliding(r, w, now, cost, free)
	return out
}

func slidingAdjust(r *Rule, s State, now, stamp, delta int64) (out Outcome) {
	w := slidingWindows(r, s.Record, now)
	out.Allowed = true
	out.Stamp = w.Time
	switch {
	case stamp == w.Time-r.Interval: // the charge is in the previous window by now
		w.Extra = addCount(w.Extra, delta)
		out.Stamp = stamp
		out.Write = true
	case stamp == w.Time || delta > 0:
		w.Count = addCount(w.Count, delta)
		out.Write = true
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
	out.State.Record = w
	out.Expires = w.Time + 2*r.Interval
	out.report(r, now, cost, free, func(n int64) int64 { return slidingFreeAt(r, w, n) })
}

// slidingFreeAt returns when n units are free. A window's use fades evenly during
// the next window, so that is when no more of it is left than there is room for.
func slidingFreeAt(r *Rule, w Record, n int64) int64 {
	end := w.Time + r.Interval
	room := r.Limit - w.Count - n
	fading := w.Extra
	if room < 0 { // not in this window: the current one has to fade too
		end += r.Interval
		room = r.Limit - n
		fading = w.Count
	}
	beforeEnd, _ := mulDiv(room, r.Interval, fading)
	return end - beforeEnd
}
