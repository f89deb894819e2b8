package counting

import (
	"cmp"
	"slices"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/backlog"
	"github.com/ratelimit/ratelimit/core/internal/counting/fallback"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/store"
)

// Op is a store's op, with what counting has to know beyond that.
type Op struct {
	store.Op
	// OnFailure is what happens to a Take or a Peek while the store is down.
	OnFailure api.FailureMode
	// Endpoint is set for a counter that migration has to see.
	Endpoint *Endpoint
	// Held says that the units are a request's until it releases them.
	Held bool
	// Prefetch says that the units may come out of an advance.
	Prefetch bool
	// BanOf is, for the op of a ban, that of the policy's counter. Where that is counted
	// locally, so is the ban.
	BanOf *Op

	// Status says who has answered. Op.Outcome holds only if somebody has.
	Status Status
	// StoreJustBack says, for an op of OpenCharges, that an outage has only just ended. The
	// servers of the Lapsed units are then likely to be heard from in a moment.
	StoreJustBack bool

	// mayHaveOpen says that the counter's units may include open charges.
	mayHaveOpen bool
	// chargedIn is Stored or Local while the op stands charged there, even if its Take fails.
	chargedIn Status
	// openOf is, for an op of OpenCharges, the op whose charges it counts.
	openOf *Op
	hold   *lease.Hold
	// failure is the store's, for a held op's Take.
	failure error

	// change is where the backlog has a charge that was counted locally, or nil.
	change *backlog.Change
	// finalSince is, for an Adjust, that of its Charge. cleared says that a reset has come since.
	finalSince Moment
	cleared    bool
}

// Status is what became of an op.
type Status uint8

// The statuses.
const (
	Unasked     Status = iota
	Stored             // the store answered
	Local              // the store failed, and this process answered
	FailedOpen         // the store failed, and the op passes uncounted
	Unavailable        // the store failed, and nothing may pass
)

// Answer is a counter's word on one op. Times are microseconds.
type Answer struct {
	Allowed bool
	// Free is the units left, below zero in debt.
	Free int64
	// Reset, Wait and Stamp are those of algorithm.Result.
	Reset, Wait, Stamp int64
	// Now is the time on the clock of whoever answered.
	Now int64
}

// Answered reports whether the op has an Answer.
func (op *Op) Answered() bool { return op.Status == Stored || op.Status == Local }

// Answer returns the counter's word, if the op is Answered.
func (op *Op) Answer() *Answer {
	out := &op.Outcome
	return &Answer{Allowed: out.Allowed, Free: out.Remaining - out.Debt, Reset: out.Reset, Wait: out.Wait, Stamp: out.Stamp, Now: op.Now}
}

// Used returns the units in use after an op that is Answered, debt included.
func (op *Op) Used() int64 { return fallback.UsedAfter(&op.Op) }

// State returns the counter's state after an op that is Answered, as nearly as the answer shows it.
func (op *Op) State() algorithm.State { return fallback.StateOf(&op.Op, op.Now).State }

// Hash tells the op's counter from all others, within this process.
func (op *Op) Hash() uint64 { return keyhash.Of(op.Counter, op.Key) }

// admits reports whether the op has room. It was charged if its whole Take passed.
func (op *Op) admits() bool { return op.Answered() && op.Outcome.Allowed }

// rejects reports whether the op keeps the others of its Take from being charged.
func (op *Op) rejects() bool { return op.Answered() && !op.Outcome.Allowed && !op.Shadow }

func (op *Op) charged() bool { return op.chargedIn != Unasked }

// limiting returns the op whose limit a held op's units count against.
func (op *Op) limiting() *Op { return cmp.Or(op.openOf, op) }

// heldByOthers returns, of a held op that the store has answered, the units of other processes.
func (op *Op) heldByOthers() int64 { return op.Used() - op.Outcome.Own + op.Lapsed() }

// Lapsed returns, of an op of OpenCharges, the units that Used leaves out as their server
// has gone silent. If that is only cut off, they may still come back.
func (op *Op) Lapsed() int64 { return op.Outcome.Lapsed }

// countsUse reports whether the op is of a policy's own counter, and not of one beside that.
func (op *Op) countsUse() bool {
	return !op.Held && !slices.Contains(Algorithms, op.Rule.Algorithm)
}

func isHeld(op *Op) bool { return op.Held }

func hasFailed(op *Op) bool { return op.Err != nil }

func isShadow(op *Op) bool { return op.Shadow }

func anyRejects(ops []*Op) bool { return slices.ContainsFunc(ops, (*Op).rejects) }

// passed reports whether a Take has charged its ops.
func passed(ops []*Op) bool {
	return !slices.ContainsFunc(ops, func(op *Op) bool { return op.rejects() || op.Status == Unavailable })
}

// giveUp leaves ops without an answer. A shadow never makes a request fail.
func giveUp(ops []*Op, status Status) {
	for _, op := range ops {
		op.Status = status
		if op.Shadow {
			op.Status = FailedOpen
		}
	}
}

func partition(ops []*Op, match func(*Op) bool) (matching, others []*Op) {
	for _, op := range ops {
		if match(op) {
			matching = append(matching, op)
		} else {
			others = append(others, op)
		}
	}
	return matching, others
}

// openRule returns the rule for the open charges of a counter with this interval. It only counts.
func (c *Counters) openRule(interval int64) *algorithm.Rule {
	if rule, known := c.openRules.Get(interval); known {
		return rule
	}
	return c.openRules.Put(interval, &algorithm.Rule{
		Algorithm:  lease.Count,
		Limit:      1,
		Capacity:   1,
		Interval:   lease.DefaultLength.Microseconds(),
		MaxLockout: interval, // by then a refund has next to nothing to give back
		Soft:       true,
	})
}

// openSalt names the count of open charges after their counter. It is part of the stored format.
var openSalt = key.Fingerprint("open")

// OpenCharges makes op a held one that counts another's units as open: they may still
// come back. Its Used tells any server how many such units the counter has. It reports
// false on a store that cannot count them.
func (c *Counters) OpenCharges(op, of *Op) (counts bool) {
	if !c.holds {
		return false
	}
	of.mayHaveOpen = true
	*op = Op{Op: of.Op, OnFailure: of.OnFailure, Held: true, openOf: of}
	op.Counter ^= openSalt
	op.Rule = c.openRule(of.Rule.Interval)
	op.Shadow = true
	return true
}
