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
	// idleFor keeps an empty counter for a while, as its client is likely to come back.
	idleFor = 60_000_000
	// forever keeps a counter in which something is held.
	forever = 1 << 49
)

// Count is the algorithm within one process, where nothing has to expire. The
// record's Count is the units held. A rule's Interval is the length of its leases.
var Count = &algorithm.Algorithm{Name: "concurrent", Step: countStep, Adjust: countAdjust}

func countStep(r *algorithm.Rule, s algorithm.State, now, cost int64) algorithm.Outcome {
	allowed := fits(r, s.Count, cost)
	if allowed {
		s.Count += cost
	}
	return counted(r, s.Count, now, allowed, allowed && cost > 0)
}

func countAdjust(r *algorithm.Rule, s algorithm.State, now, _, delta int64) algorithm.Outcome {
	return counted(r, max(s.Count+delta, 0), now, true, true)
}

func counted(r *algorithm.Rule, held, now int64, allowed, write bool) algorithm.Outcome {
	out := answer(r, held, allowed, write)
	out.State.Count = held
	out.Expires = now + idleFor
	if held > 0 {
		out.Expires = now + forever
	}
	return out
}

func fits(r *algorithm.Rule, held, cost int64) bool {
	return cost == 0 || r.Soft || held+cost <= r.Limit
}

func answer(r *algorithm.Rule, held int64, allowed, write bool) (out algorithm.Outcome) {
	out.Allowed = allowed
	out.Write = write
	out.Remaining = max(r.Limit-held, 0)
	out.Debt = max(held-r.Limit, 0)
	if !allowed {
		out.Wait = retryIn
	}
	return out
}

//go:embed holders.lua
var holdersLua string

// Holders is the algorithm in a shared store. Each record of its log is one
// holder's: Time is when it expires, Count the units held, and Extra the holder.
// The answer's Stamp is the units of the rule's Holder.
var Holders = &algorithm.Algorithm{Name: "concurrent", Step: holdersStep, Adjust: holdersAdjust, Lua: holdersLua, KeepsLog: true}

func holdersStep(r *algorithm.Rule, s algorithm.State, now, cost int64) algorithm.Outcome {
	others, own, held := liveLeases(r, s.Log, now)
	allowed := fits(r, held, cost)
	if !allowed || cost == 0 {
		out := answer(r, held, allowed, false)
		out.Stamp = own
		return out
	}
	return renewed(r, others, own+cost, held+cost, now)
}

func holdersAdjust(r *algorithm.Rule, s algorithm.State, now, _, delta int64) algorithm.Outcome {
	others, own, held := liveLeases(r, s.Log, now)
	delta = max(delta, -own)
	return renewed(r, others, own+delta, held+delta, now)
}

// liveLeases returns the records of other holders, the asking one's units, and all units.
func liveLeases(r *algorithm.Rule, log []algorithm.Record, now int64) (others []algorithm.Record, own, held int64) {
	for _, record := range log {
		if record.Time <= now {
			continue
		}
		held += record.Count
		if record.Extra == r.Holder {
			own = record.Count
		} else {
			others = append(others, record)
		}
	}
	return others, own, held
}

// renewed is the outcome in which the asking holder has a fresh lease on its units.
func renewed(r *algorithm.Rule, log []algorithm.Record, own, held, now int64) algorithm.Outcome {
	if own > 0 {
		log = append(log, algorithm.Record{Time: now + r.Interval, Count: own, Extra: r.Holder})
	}
	out := answer(r, held, true, true)
	out.Stamp = own
	out.State.Log = log
	for _, record := range log {
		out.Expires = max(out.Expires, record.Time)
	}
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
	shared.Algorithm = Holders
	shared.Holder = holder
	return &shared
}
