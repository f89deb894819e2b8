// Package lowered marks the counters that a server has lowered unannounced: by a Reset,
// or by a refund of units that were not counted as open.
//
// In an outage each server goes by the last answer that it saw, and cannot know that
// another has lowered the counter since. Afterwards the store may then have less than the
// server believed. So may a store that has lost data, or a call that never ran. The mark
// tells the first case from the others.
//
// A mark is a counter of its own, beside the one that it is about. In its record, Count is
// the server that wrote last, and Time says until when copies from before that can matter.
// Extra says the same of the last write by any other server.
//
// A Reset may leave a second mark, whose times are those of the resets themselves. By that
// another server knows which of its charges were cleared, and must not be refunded.
package lowered

import (
	_ "embed"
	"math/rand/v2"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/store"
)

// outlasts is how long a mark is kept beyond its time, for the servers that are still in
// their outage by then. It is in microseconds, and lowered.lua has it too.
const outlasts = 15 * 60_000_000

// The salts name a mark after its counter. They are part of the stored format.
var salt, resetSalt = key.Fingerprint("lowered"), key.Fingerprint("reset")

//go:embed lowered.lua
var lua string

// Algorithm writes a mark in an Adjust, for the rule's Interval. Its Stamp is the time of
// the mark that a server other than the rule's Holder has left. The rule's MaxLockout keeps a
// mark for that much longer.
var Algorithm = &algorithm.Algorithm{Name: "lowered", Step: read, Adjust: write, Lua: lua}

func read(r *algorithm.Rule, s algorithm.State, now, _ int64) (out algorithm.Outcome) {
	out.Allowed = true
	out.State = s
	out.Expires = s.Time + outlasts + r.MaxLockout
	switch {
	case out.Expires <= now:
	case s.Count == r.Holder:
		out.Stamp = s.Extra
	default:
		out.Stamp = s.Time
	}
	return out
}

func write(r *algorithm.Rule, s algorithm.State, now, _, _ int64) algorithm.Outcome {
	s.Extra = read(r, s, now, 0).Stamp
	s.Count = r.Holder
	s.Time = max(s.Extra, now+r.Interval)
	out := read(r, s, now, 0)
	out.Write = true
	return out
}

// Marks names one server's marks. They do not count for that server, as its own copy has
// all that it did.
type Marks struct{ server int64 }

// NewMarks returns those of a new server.
func NewMarks() *Marks { return &Marks{server: 1 + rand.Int64N(1<<52)} }

// Of returns the op of a counter's mark. An Adjust writes it, and a Peek reads it.
func (m *Marks) Of(op *store.Op) store.Op {
	rule := &algorithm.Rule{Algorithm: Algorithm, Limit: 1, Capacity: 1, Interval: Lifetime(op.Rule), Holder: m.server}
	return store.Op{Counter: op.Counter ^ salt, Key: op.Key, Policy: op.Policy, Rule: rule}
}

// ResetOf returns the op of a second mark, which only a Reset leaves. Its time is that of the Reset.
func (m *Marks) ResetOf(op *store.Op) store.Op {
	rule := &algorithm.Rule{Algorithm: Algorithm, Limit: 1, Capacity: 1, MaxLockout: Lifetime(op.Rule), Holder: m.server}
	return store.Op{Counter: op.Counter ^ resetSalt, Key: op.Key, Policy: op.Policy, Rule: rule}
}

// ByAnother reports, from the answer to a Peek of a mark, whether this server's copy of the
// counter may have been too high at some time.
func ByAnother(mark *store.Op, at int64) bool { return at < mark.Outcome.Stamp }

// Lifetime is the longest that a counter can outlast its last request.
func Lifetime(r *algorithm.Rule) int64 {
	if r.Algorithm.HasLockout {
		return r.MaxLockout
	}
	return r.Interval * (2 + r.Capacity/r.Limit)
}
