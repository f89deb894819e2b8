package counting

import (
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/backlog"
	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/store"
)

// Charge is what it takes to change or release an op's units later. It is far smaller than
// an Op, as every Take keeps one.
type Charge struct {
	Counter uint64
	Key     string
	Policy  *store.Policy
	Rule    *algorithm.Rule
	// Stamp names the window that was charged.
	Stamp int64
	// Status is Stored or Local: where the units were counted.
	Status Status
	// FinalSince is when it was made, or else stopped being open. It is zero while it is open,
	// as a reset leaves it standing then.
	FinalSince Moment

	countsOpen, mayHaveOpen bool
	hold                    *lease.Hold
	change                  *backlog.Change
}

// ChargeOf returns the charge of an op that has been admitted, for a caller to keep.
// In memory that needs no copy of the key.
func (c *Counters) ChargeOf(op *Op) Charge {
	if c.memory != nil {
		return op.chargeAt(op.Hash(), "")
	}
	return op.charge()
}

func (op *Op) charge() Charge { return op.chargeAt(op.Counter, string(op.Key)) }

func (op *Op) chargeAt(counter uint64, key string) Charge {
	return Charge{
		Counter:     counter,
		Key:         key,
		Policy:      op.Policy,
		Rule:        op.Rule,
		Stamp:       op.Outcome.Stamp,
		Status:      op.Status,
		countsOpen:  op.openOf != nil,
		mayHaveOpen: op.mayHaveOpen,
		hold:        op.hold,
		change:      op.change,
	}
}

// Change returns the op for Adjust that adds delta to the charge.
func (c Charge) Change(delta int64) *Op {
	return &Op{
		Op:          store.Op{Counter: c.Counter, Key: []byte(c.Key), Policy: c.Policy, Rule: c.Rule, Stamp: c.Stamp, Cost: delta},
		Status:      c.Status,
		mayHaveOpen: c.mayHaveOpen,
		change:      c.change,
		finalSince:  c.FinalSince,
	}
}

// Follow takes in the answer to an op of Change. It reports whether the earlier units are gone,
// as their window was over or a reset has cleared them. Only an extra charge is then left.
func (c *Charge) Follow(op *Op) (gone bool) {
	if op.cleared {
		c.FinalSince = op.finalSince
	}
	if !op.Answered() {
		return op.cleared
	}
	moved := op.Outcome.Stamp != op.Stamp
	switch {
	case op.Status == Stored:
		c.Status = Stored
		c.Stamp = op.Outcome.Stamp
		c.change = nil
	case !moved:
		c.change = op.change
	case op.Cost > 0:
		c.Stamp = op.Outcome.Stamp
		c.change = op.change
	}
	return moved || op.cleared
}

// waitedFor returns the hash of the counter whose waiters a release may let in.
func (c Charge) waitedFor() uint64 {
	counter := c.Counter
	if c.countsOpen {
		counter ^= openSalt
	}
	return keyhash.Of(counter, []byte(c.Key))
}
