// Package algorithm holds the contract for rate-limiting algorithms and the
// five built-in ones.
//
// An algorithm only computes: it gets a counter's state and the time, and
// returns an answer with the next state. A store loads, locks and saves.
// Times and durations are integer microseconds, times since the Unix epoch,
// and every number stays below 2^53, so that Go and Lua agree exactly.
package algorithm

// Algorithm is a way to count. Its functions are pure, so one value serves any
// number of engines and goroutines.
type Algorithm struct {
	// Name is what a policy's algorithm field says. It is part of each
	// counter's identity: change it when the meaning of the state changes.
	Name string

	// Step decides a request. A cost is never above r.Capacity, unless r is Soft.
	// A cost of zero only reports: it must not ask for a write.
	Step func(r *Rule, s State, now, cost int64) Outcome

	// Adjust changes by delta the charge that Step marked with stamp. It never
	// rejects. It is optional, but countStatus, settle, own limiters and Redis
	// Cluster need it.
	Adjust func(r *Rule, s State, now, stamp, delta int64) Outcome

	// Lua is the same steps for Redis: a chunk that ends in
	// "return step, adjust". Without it the algorithm is refused on Redis.
	//
	// The arguments are those of the Go steps, with field names that start in lower
	// case. r.align is "none", "clock", "month" or "other". For "month", r.ends has
	// the start of this month and of the next two.
	//
	// A step changes s in place. It returns a table with allowed, remaining, reset,
	// wait, stamp, write, expires and debt.
	//
	// With KeepsLog, s is a log with these members:
	//
	//	length          the number of records
	//	get(i)          a record, counting from 1
	//	append(record)  adds one at the end
	//	drop(n)         removes the first n
	//	keep(n)         removes all but the first n
	//	change(i, n)    for running totals: adds n to a stored record's count, and to
	//	                the extra of all from it on; a record left at zero is removed
	Lua string

	// KeepsLog says that the state is State.Log rather than State.Record.
	KeepsLog bool

	// HasBurst, HasAlign and HasLockout say which of the policy options burst,
	// align and maxLockout the algorithm reads. The others are refused.
	HasBurst, HasAlign, HasLockout bool

	// MaxLimit lowers the largest limit that a policy may set. Default: 10^12.
	MaxLimit int64
}

// Builtin returns the algorithms that every engine knows, the default first.
func Builtin() []*Algorithm {
	return []*Algorithm{FixedWindow, SlidingWindow, MovingWindow, TokenBucket, ElasticWindow}
}

// Rule is an algorithm with its numbers. It is never changed during a call.
type Rule struct {
	Algorithm *Algorithm
	// Limit units are allowed per Interval.
	Limit, Interval int64
	// Capacity is the most that can be free at once: the burst, or else Limit.
	Capacity int64
	// MaxLockout bounds how far rejections can stretch a window.
	MaxLockout int64
	Align      Alignment
	// Ends are three successive ends of a fixed window, around the present, where
	// they follow a zone's calendar or a customer's anchor. They win over Align.
	Ends [3]int64
	// Excess says what a token bucket does with missing tokens above its Capacity.
	Excess Excess
	// Soft admits every request, and goes on counting past the limit as Debt. Only
	// FixedWindow, SlidingWindow and the engine's own counters are given it.
	Soft bool
	// Holder is the number of whoever asks, for those of the engine's own counters
	// that tell askers apart, such as leases. It is zero for every other counter.
	Holder int64
	// UsedUntil, if it is not zero, backdates an Adjust. The delta is then use that a
	// server counted by itself in an outage, at the stamp, and UsedUntil is the Expires of
	// that count. Once it has passed, the store gives the step a delta of zero. A step
	// that ignores it takes the use for an extra charge.
	UsedUntil int64
	// UsedAt, if it is not zero, is when the last of such use was counted. A window that
	// began later does not get it.
	UsedAt int64
}

func (r *Rule) usedBefore(time int64) bool { return r.UsedAt != 0 && r.UsedAt < time }

// Excess says why a token bucket can lack more tokens than it holds. After a move
// to a smaller plan that is forgiven. After a settlement it is debt, and is paid.
type Excess uint8

// What an excess can be.
const (
	ExcessIsDebt   Excess = iota // there is one plan
	ExcessIsPlan                 // nothing is settled
	ExcessIsMarked               // the state says how much is debt
)

// Alignment says where a window starts.
type Alignment uint8

// The places where a window can start.
const (
	AlignNone  Alignment = iota // at the key's first admitted request
	AlignClock                  // on a multiple of the interval
	AlignMonth                  // on the first of the calendar month, in UTC
	AlignOther                  // only where Rule.Ends say
)

// Record is three numbers from 0 to 2^53-1. Each algorithm gives them its own
// meaning.
type Record struct {
	Time, Count, Extra int64
}

// State is what a store keeps for one counter. The zero value is a counter that
// was never used.
type State struct {
	Record
	// Log is the state of an algorithm with KeepsLog. A step may reslice it and
	// append to it, but must not change its elements.
	Log []Record
}

// Result is the answer to one request.
type Result struct {
	Allowed bool
	// Remaining is the whole units left after this step.
	Remaining int64
	// Reset is the time until Remaining next grows; zero if nothing is used.
	Reset int64
	// Wait is the time until a further request of the same cost fits.
	Wait int64
	// Stamp names the window that was charged, for Adjust.
	Stamp int64

	// Own and Lapsed are only for the engine's leases. They are the units of the rule's
	// Holder, and those of other holders whose leases have ended.
	Own, Lapsed int64
}

// Outcome is a Result and the state that follows from it.
type Outcome struct {
	Result
	// Write asks the store to save State. On a rejection it is a penalty.
	Write bool
	State State
	// Expires is the time from which State means the same as the zero State, under
	// this rule. A store may forget the counter from then on.
	Expires int64
	// Debt is the units used beyond the capacity. A custom algorithm may leave it out.
	Debt int64
}

// report fills in the numbers of a Result, given the units that are free (below
// zero in debt) and a function that tells when n units will be.
func (res *Outcome) report(r *Rule, now, cost, free int64, freeAt func(n int64) int64) {
	res.Remaining = max(free, 0)
	res.Debt = max(-free, 0)
	if res.Remaining < r.Capacity {
		res.Reset = freeAt(res.Remaining+1) - now
	}
	if free < cost && !r.Soft {
		res.Wait = freeAt(cost) - now
	}
}
