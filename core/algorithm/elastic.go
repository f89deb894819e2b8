package algorithm

// ElasticWindow is a fixed window that each rejected request stretches to one
// interval from now, up to MaxLockout from its start. A client within its rate
// never notices. Time is the window's end, Count the units used and Extra the
// window's start.
var ElasticWindow = &Algorithm{
	Name:       "elastic-window",
	Step:       elasticStep,
	Adjust:     elasticAdjust,
	Lua:        lua("elastic.lua"),
	HasLockout: true,
}

func elasticStep(r *Rule, s State, now, cost int64) (out Outcome) {
	w := elasticWindow(r, s.Record, now)
	out.Allowed = w.Count+cost <= r.Limit
	out.Write = cost > 0
	if out.Allowed {
		w.Count += cost
	} else if out.Write {
		w.Time = max(w.Time, min(now+r.Interval, w.Extra+r.MaxLockout))
	}
	out.endWindow(r, w, now, cost, w.Extra)
	return out
}

func elasticAdjust(r *Rule, s State, now, stamp, delta int64) (out Outcome) {
	w := elasticWindow(r, s.Record, now)
	// Backdated use is dealt with as in a fixed window, but a penalty stands.
	stretched := w.Time > w.Extra+r.Interval
	switch backdated := r.UsedUntil > now; {
	case backdated && w.Count > 0 && stamp < w.Extra && r.usedBefore(w.Extra):
		out.Allowed = true
		out.endWindow(r, w, now, 0, stamp)
		return out
	case backdated && (w.Count == 0 || stamp < w.Extra && !stretched):
		w.Time = r.UsedUntil
		w.Extra = stamp
	}
	sameWindow := stamp >= w.Extra
	out.Write = delta > 0 || sameWindow // a refund counts only in its own window
	if out.Write {
		w.Count = addCount(w.Count, delta)
	}
	out.Allowed = true
	out.endWindow(r, w, now, 0, max(stamp, w.Extra))
	return out
}

// elasticWindow returns the stored window, or an empty one if that is over or unused.
func elasticWindow(r *Rule, w Record, now int64) Record {
	if now < w.Time && w.Count > 0 {
		return w
	}
	return Record{Time: now + r.Interval, Extra: now}
}
