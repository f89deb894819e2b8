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
	// RetryIn is the wait of a request that finds no slot: one may be free at any time.
	RetryIn = 1_000_000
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
		out.Wait = RetryIn
	}
	return out
}

//go:embed holders.lua
var holdersLua string

// Holders is the algorithm in a shared store. Each record of its log is one
// holder's: Time is when its lease ends, Count the units held, and Extra the holder.
//
// A record of open charges stays for the rule's MaxLockout after its lease, as its server
// may only be cut off, and still refund them. The answer's Lapsed is their number.
var Holders = &algorithm.Algorithm{Name: "concurrent", Step: holdersStep, Adjust: holdersAdjust, Lua: holdersLua, KeepsLog: true}

// leases is a log, sorted for the holder that asks.
type leases struct {
	// others has the records of all other holders that are kept.
	others []algorithm.Record
	// held is all units under a lease, own included.
	own, held, lapsed int64
}

func readLeases(r *algorithm.Rule, log []algorithm.Record, now int64) (l leases) {
	for _, record := range log {
		switch {
		case record.Time+keptFor(r) <= now:
		case record.Extra == r.Holder:
			l.own = record.Count
			l.held += record.Count
		case record.Time <= now:
			l.others = append(l.others, record)
			l.lapsed += record.Count
		default:
			l.others = append(l.others, record)
			l.held += record.Count
		}
	}
	return l
}

// keptFor returns how long a record outlasts its lease. Only open charges have a soft rule.
func keptFor(r *algorithm.Rule) int64 {
	if r.Soft {
		return r.MaxLockout
	}
	return 0
}

func holdersStep(r *algorithm.Rule, s algorithm.State, now, cost int64) algorithm.Outcome {
	l := readLeases(r, s.Log, now)
	allowed := fits(r, l.held, cost)
	if !allowed || cost == 0 {
		return l.answer(r, allowed, false)
	}
	return l.renewed(r, cost, now)
}

func holdersAdjust(r *algorithm.Rule, s algorithm.State, now, _, delta int64) algorithm.Outcome {
	l := readLeases(r, s.Log, now)
	return l.renewed(r, max(delta, -l.own), now)
}

func (l *leases) answer(r *algorithm.Rule, allowed, write bool) algorithm.Outcome {
	out := answer(r, l.held, allowed, write)
	out.Own = l.own
	out.Lapsed = l.lapsed
	return out
}

// renewed is the outcome in which the asking holder has a fresh lease on its units, and on delta more.
func (l *leases) renewed(r *algorithm.Rule, delta, now int64) algorithm.Outcome {
	l.own += delta
	l.held += delta
	out := l.answer(r, true, true)
	out.State.Log = l.others
	if l.own > 0 {
		out.State.Log = append(out.State.Log, algorithm.Record{Time: now + r.Interval, Count: l.own, Extra: r.Holder})
	}
	for _, record := range out.State.Log {
		out.Expires = max(out.Expires, record.Time+keptFor(r))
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
