// Package notice lets the servers agree on which of them sends a notice.
//
// Each share of a limit has a claim: a counter of its own, beside the policy's. A server
// that finds the share reached asks for the claim, and gets it unless somebody has had it
// in this period at a use that reaches the share too. So a higher limit makes a notice due
// again only if it puts the use below the share.
//
// In the record, Time is the period's end, Count the highest use that any server has asked
// with, and Extra the random number of the attempt that got the claim. An attempt whose
// reply was lost is made again, and knows by that number whether it had got it.
package notice

import (
	_ "embed"
	"math/rand/v2"
	"strconv"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/store"
)

//go:embed notice.lua
var lua string

// Algorithm asks for a claim in an Adjust, with the use as its delta. The rule's Holder is the
// attempt's number, its Limit the share in units, and its UsedUntil the period's end. The
// answer allows the attempt that has the claim, and its Reset is the rest of the period.
var Algorithm = &algorithm.Algorithm{Name: "notice", Step: read, Adjust: claim, Lua: lua}

func read(r *algorithm.Rule, s algorithm.State, now, _ int64) (out algorithm.Outcome) {
	if now < s.Time {
		out.Allowed = s.Extra == r.Holder
		out.State = s
		out.Reset = s.Time - now
		out.Expires = s.Time
	}
	return out
}

func claim(r *algorithm.Rule, s algorithm.State, now, _, use int64) algorithm.Outcome {
	if use <= 0 { // its period is over
		return read(r, s, now, 0)
	}
	if now >= s.Time || s.Count < r.Limit {
		s.Record = algorithm.Record{Time: r.UsedUntil, Extra: r.Holder}
	}
	s.Time = min(s.Time, r.UsedUntil) // a new anchor can cut a period short
	s.Count = max(s.Count, use)
	out := read(r, s, now, 0)
	out.Write = true
	return out
}

// Of returns an op on the claim of one share of a counter. It is enough for a Reset.
func Of(counter *store.Op, percent int) store.Op {
	salt := key.Fingerprint("notice " + strconv.Itoa(percent)) // part of the stored format
	rule := &algorithm.Rule{Algorithm: Algorithm, Limit: 1, Capacity: 1, Interval: counter.Rule.Interval}
	return store.Op{Counter: counter.Counter ^ salt, Key: counter.Key, Policy: counter.Policy, Rule: rule}
}

// Claim is one attempt to get the claim of a share.
type Claim struct {
	// Op is for an Adjust, and may be sent any number of times.
	Op store.Op
	// Won is called, with the period's end, if the attempt gets the claim.
	Won func(periodEnd int64)
}

// NewClaim returns an attempt for a counter whose use has reached a share of its capacity.
func NewClaim(counter *store.Op, percent int, use, periodEnd int64, won func(periodEnd int64)) *Claim {
	op := Of(counter, percent)
	op.Rule.Limit = (counter.Rule.Capacity*int64(percent) + 99) / 100
	op.Rule.Capacity = op.Rule.Limit
	op.Rule.UsedUntil = periodEnd
	op.Rule.Holder = 1 + rand.Int64N(1<<52)
	op.Cost = max(use, op.Rule.Limit) // a refusal reaches the limit with less
	return &Claim{Op: op, Won: won}
}

// Answered takes in the store's answer to Op.
func (c *Claim) Answered(answer *store.Op) {
	if answer.Outcome.Allowed {
		c.Won(answer.Now + answer.Outcome.Reset)
	}
}
