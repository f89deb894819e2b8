package algorithm

import "sort"

// MovingWindow keeps an exact log of the last interval, one record per request.
// Time is when it was admitted, Count its cost, and Extra the running total of
// costs up to and including it, so that no decision has to add the log up.
var MovingWindow = &Algorithm{
	Name:     "moving-window",
	Step:     movingStep,
	Adjust:   movingAdjust,
	Lua:      lua("moving.lua"),
	KeepsLog: true,
	MaxLimit: 10_000,
}

// maxEntry caps one record's debt, which keeps running totals far below 2^53.
// Any cost above the limit blocks for the same time.
const maxEntry = 1_000_000

func movingStep(r *Rule, s State, now, cost int64) (out Outcome) {
	log, at := movingLog(r, s.Log, now)
	if out.Allowed = logUsed(log)+cost <= r.Limit; out.Allowed && cost > 0 {
		log = logAppend(log, at, cost)
		out.Write = true
	}
	out.Stamp = at
	out.endMoving(r, log, now, cost)
	return out
}

func movingAdjust(r *Rule, s State, now, stamp, delta int64) (out Outcome) {
	old, at := movingLog(r, s.Log, now)
	log := append(make([]Record, 0, len(old)+1), old...)
	out.Allowed, out.Stamp = true, stamp
	// Requests of one instant are interchangeable.
	from := sort.Search(len(log), func(i int) bool { return log[i].Time > stamp })
	for from > 0 && log[from-1].Time == stamp && (delta < 0 || !out.Write) {
		from--
		change := min(max(delta, -log[from].Count), maxEntry-log[from].Count)
		log[from].Count, delta, out.Write = log[from].Count+change, min(delta-change, 0), true
	}
	later := log[from:]
	log = log[:from]
	for _, e := range later {
		if e.Count > 0 {
			log = logAppend(log, e.Time, e.Count)
		}
	}
	if delta > 0 {
		log, out.Stamp, out.Write = logAppend(log, at, min(delta, maxEntry)), at, true
	}
	out.endMoving(r, log, now, 0)
	return out
}

// movingLog returns the records still in the window, and the time for a new one.
func movingLog(r *Rule, log []Record, now int64) (live []Record, at int64) {
	if len(log) > 0 {
		now = max(now, log[len(log)-1].Time)
	}
	return log[sort.Search(len(log), func(i int) bool { return now < log[i].Time+r.Interval }):], now
}

func logUsed(log []Record) int64 {
	if len(log) == 0 {
		return 0
	}
	return log[len(log)-1].Extra - log[0].Extra + log[0].Count
}

func logAppend(log []Record, at, cost int64) []Record {
	total := cost
	if len(log) > 0 {
		total += log[len(log)-1].Extra
	}
	return append(log, Record{Time: at, Count: cost, Extra: total})
}

func (out *Outcome) endMoving(r *Rule, log []Record, now, cost int64) {
	var last Record
	if len(log) > 0 {
		last = log[len(log)-1]
		out.State.Log, out.Expires = log, last.Time+r.Interval
	}
	out.report(r, now, cost, r.Limit-logUsed(log), func(n int64) int64 {
		i := sort.Search(len(log)-1, func(i int) bool { return last.Extra-log[i].Extra+n <= r.Limit })
		return log[i].Time + r.Interval
	})
}
