// Package lease counts what requests hold while they run: concurrency slots, and
// charges that are still open.
//
// In a shared store each process has one record for a counter, with all that it
// holds there and when that expires. It renews the record while it holds anything,
// so a stream of any length keeps its slot, and a killed process's come back.
package lease

import (
	_ "embed"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

// DefaultLength is how long a record lasts unless it is renewed.
const DefaultLength = 15 * time.Second

// Times are in microseconds.
const (
	// retryIn is the wait of a request that finds no slot: one may be free at any time.
	retryIn = 1_000_000
	// An idle counter stays for a while, as its client is likely to come back.
	idleFor, forever = 60_000_000, 1 << 49
)

// Count is the algorithm within one process, where nothing has to expire. Count
// is the units held. A rule's Interval is the length of its leases.
var Count = &algorithm.Algorithm{
	Name: "concurrent",
	Step: func(r *algorithm.Rule, s algorithm.State, now, cost int64) algorithm.Outcome {
		if cost == 0 || s.Count+cost > r.Limit {
			return counted(answer(r, s.Count, cost == 0, false), s.Count, now)
		}
		return counted(answer(r, s.Count+cost, true, true), s.Count+cost, now)
	},
	Adjust: func(r *algorithm.Rule, s algorithm.State, now, _, delta int64) algorithm.Outcome {
		held := max(s.Count+delta, 0)
		return counted(answer(r, held, true, true), held, now)
	},
}

func counted(out algorithm.Outcome, held, now int64) algorithm.Outcome {
	if out.State.Count, out.Expires = held, now+idleFor; held > 0 {
		out.Expires = now + forever
	}
	return out
}

func answer(r *algorithm.Rule, held int64, allowed, write bool) (out algorithm.Outcome) {
	out.Allowed, out.Write, out.Remaining, out.Debt = allowed, write, max(r.Limit-held, 0), max(held-r.Limit, 0)
	if !allowed {
		out.Wait = retryIn
	}
	return out
}

//go:embed holders.lua
var holdersLua string

// Holders is the algorithm in a shared store. Each record of its log is one
// holder's: Time is when it expires, Count the units held, and Extra the holder.
// A rule's MaxLockout is the holder that asks, and the answer's Stamp its units.
var Holders = &algorithm.Algorithm{
	Name: "concurrent", KeepsLog: true, Lua: holdersLua,
	Step: func(r *algorithm.Rule, s algorithm.State, now, cost int64) algorithm.Outcome {
		others, own, held := sortOut(r, s.Log, now)
		if cost == 0 || held+cost > r.Limit {
			return answer(r, held, cost == 0, false)
		}
		return renewed(r, others, own+cost, held+cost, now)
	},
	Adjust: func(r *algorithm.Rule, s algorithm.State, now, _, delta int64) algorithm.Outcome {
		others, own, held := sortOut(r, s.Log, now)
		delta = max(delta, -own)
		return renewed(r, others, own+delta, held+delta, now)
	},
}

// sortOut returns the live records of other holders, the asking one's units, and all units.
func sortOut(r *algorithm.Rule, log []algorithm.Record, now int64) (others []algorithm.Record, own, held int64) {
	for _, record := range log {
		switch {
		case record.Time <= now:
		case record.Extra == r.MaxLockout:
			own, held = record.Count, held+record.Count
		default:
			others, held = append(others, record), held+record.Count
		}
	}
	return others, own, held
}

func renewed(r *algorithm.Rule, log []algorithm.Record, own, held, now int64) algorithm.Outcome {
	out := answer(r, held, true, true)
	if out.Stamp = own; own > 0 {
		log = append(log, algorithm.Record{Time: now + r.Interval, Count: own, Extra: r.MaxLockout})
	}
	for _, record := range log {
		out.Expires = max(out.Expires, record.Time)
	}
	out.State.Log = log
	return out
}

// InProcess returns a rule of either algorithm as one of Count.
func InProcess(r *algorithm.Rule) *algorithm.Rule {
	if r.Algorithm != Holders {
		return r
	}
	local := *r
	local.Algorithm = Count
	return &local
}

// Shared returns a rule of either algorithm as one of Holders.
func Shared(r *algorithm.Rule, holder int64) *algorithm.Rule {
	shared := *r
	shared.Algorithm, shared.MaxLockout = Holders, holder
	return &shared
}
