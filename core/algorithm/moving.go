package algorithm

import (
	"slices"
	"sort"
)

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
	out.Allowed = logUsed(log)+cost <= r.Limit
	out.Write = out.Allowed && cost > 0
	if out.Write {
		log = logAppend(log, at, cost)
	}
	out.Stamp = at
	out.endMoving(r, log, now, cost)
	return out
}

// movingAdjust changes the records made at the time of stamp, the latest first:
// requests of one instant are interchangeable. If they have left the window, an
// extra charge becomes a new record. What they lack for a refund comes from the
// records before them, as an outage can put a charge into an earlier one.
func movingAdjust(r *Rule, s State, now, stamp, delta int64) (out Outcome) {
	live, at := movingLog(r, s.Log, now)
	log := append(make([]Record, 0, len(live)+1), live...) // a step must not change the stored log
	out.Allowed = true
	out.Stamp = stamp

	i := sort.Search(len(log), func(i int) bool { return log[i].Time > stamp })
	for i > 0 && (log[i-1].Time == stamp || delta < 0) {
		i--
		change := min(max(delta, -log[i].Count), maxEntry-log[i].Count)
		log[i].Count += change
		out.Write = true
		delta = min(delta-change, 0) // only a refund goes on to the record before
		if delta == 0 {
			break
		}
	}
	if r.UsedUntil != 0 && delta > 0 && stamp < at { // backdated use goes where it belongs
		if now < stamp+r.Interval {
			log = slices.Insert(log, i, Record{Time: stamp, Count: min(delta, maxEntry)})
			out.Write = true
		}
		delta = 0
	}
	log = logRecount(log, i)
	if delta > 0 {
		log = logAppend(log, at, min(delta, maxEntry))
		out.Stamp = at
		out.Write = true
	}
	out.endMoving(r, log, now, 0)
	return out
}

// logRecount renews the running totals from an index on, and drops empty records there.
func logRecount(log []Record, from int) []Record {
	recounted := log[:from]
	for _, record := range log[from:] {
		if record.Count > 0 {
			recounted = logAppend(recounted, record.Time, record.Count)
		}
	}
	return recounted
}

// movingLog returns the records still in the window, and the time for a new one.
func movingLog(r *Rule, log []Record, now int64) (live []Record, at int64) {
	if len(log) > 0 {
		now = max(now, log[len(log)-1].Time)
	}
	first := sort.Search(len(log), func(i int) bool { return now < log[i].Time+r.Interval })
	return log[first:], now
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
		out.State.Log = log
		out.Expires = last.Time + r.Interval
	}
	out.report(r, now, cost, r.Limit-logUsed(log), func(n int64) int64 {
		// n units are free once the records up to i have left the window.
		i := sort.Search(len(log)-1, func(i int) bool { return last.Extra-log[i].Extra+n <= r.Limit })
		return log[i].Time + r.Interval
	})
}
