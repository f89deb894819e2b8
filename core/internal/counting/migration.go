package counting

import (
	"bytes"
	"context"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/support/protect"
	"github.com/ratelimit/ratelimit/core/store"
)

// Endpoint describes a counter that belongs to one route.
type Endpoint struct {
	ID uint64
	// PerMethod has, if all the route's methods share the counter, the ID of each method.
	PerMethod []uint64
	// Base is the counter's number without an endpoint. InCounter says that the ID
	// has been XORed into that; it may be a part of the key too.
	Base      uint64
	InCounter bool
}

// migration is the backend that opens the first release's counters.
//
// That release counted each method of a route apart, also where all now share one
// counter. So the request that opens a shared counter looks for the old ones, and
// adds their use. It leaves them as they are: they expire no later than that use does.
//
// A counter of one method is not always an old one, as the method may have a route of
// its own. Both look the same, so endpointRegister tells them apart.
type migration struct {
	backend
	store    *failover
	register endpointRegister
}

func newMigration(next backend, base *failover, keepsRegister bool) *migration {
	return &migration{backend: next, store: base, register: endpointRegister{store: base, kept: keepsRegister}}
}

// oldUse is what the first release has counted for one client.
type oldUse struct {
	counters []*Op
	units    int64
	// ends is when the last of their windows does.
	ends int64
}

func (m *migration) ask(ctx context.Context, verb store.Verb, ops []*Op) error {
	if err := m.backend.ask(ctx, verb, ops); err != nil {
		return err
	}
	if verb == store.Peek {
		return m.showOldUse(ctx, ops)
	}
	if !passed(ops) {
		return nil
	}
	carried := false
	for _, op := range ops {
		if op.Endpoint == nil || op.Status != Stored {
			continue
		}
		m.register.renew(ctx, op)
		openedItsCounter := op.Used() == op.Cost
		if openedItsCounter && m.carryOver(ctx, op) {
			carried = true
		}
	}
	if !carried {
		return nil
	}
	// The request was admitted to an empty counter. It has to be decided again.
	undo(ctx, m.backend, ops)
	return m.backend.ask(ctx, verb, ops)
}

// carryOver adds the old use to an op's counter, and reports whether there was any.
func (m *migration) carryOver(ctx context.Context, op *Op) bool {
	old := m.findOldUse(ctx, op)
	if old.units == 0 {
		return false
	}
	carry := op.charge().Change(old.units)
	carry.Rule = old.rule(op.Rule)
	if m.store.toStore(ctx, store.Adjust, []*Op{carry}) == nil {
		op.Outcome.Stamp = carry.Outcome.Stamp // the window may have a new end, which a refund has to name
	}
	return true
}

func (m *migration) read(ctx context.Context, ops []*Op) error {
	if err := m.backend.read(ctx, ops); err != nil {
		return err
	}
	return m.showOldUse(ctx, ops)
}

// showOldUse answers the ops of unused counters as if their old use had been carried over.
func (m *migration) showOldUse(ctx context.Context, ops []*Op) error {
	for _, op := range ops {
		if op.Endpoint == nil || op.Status != Stored || op.Used() > 0 {
			continue
		}
		old := m.findOldUse(ctx, op)
		if old.units == 0 {
			continue
		}
		err := protect.Call(func() error {
			peek := []store.Op{op.Op}
			peek[0].Loaded = op.Rule.Algorithm.Adjust(old.rule(op.Rule), algorithm.State{}, op.Now, 0, old.units).State
			store.Compute(store.Peek, peek, op.Now)
			op.Outcome = peek[0].Outcome
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// reset forgets the old counters too, or their use would be carried over again.
func (m *migration) reset(ctx context.Context, ops []*Op) error {
	err := m.backend.reset(ctx, ops)
	for _, op := range ops {
		if op.Endpoint != nil && err == nil {
			err = m.store.toStore(ctx, store.Reset, m.findOldUse(ctx, op).counters)
		}
	}
	return err
}

// findOldUse reads the counters that an op's counter replaces. It finds none if the store fails.
func (m *migration) findOldUse(ctx context.Context, op *Op) (old oldUse) {
	if len(op.Endpoint.PerMethod) == 0 || op.Rule.Algorithm.Adjust == nil || m.register.outlivedOldCounters(op) {
		return oldUse{}
	}
	var perMethod []*Op
	for _, id := range op.Endpoint.PerMethod {
		perMethod = append(perMethod, atEndpoint(op, id))
	}
	if m.store.read(ctx, perMethod) != nil {
		return oldUse{}
	}
	for _, counter := range perMethod {
		if counter.Used() > 0 && m.register.lacks(ctx, counter) {
			old.counters = append(old.counters, counter)
			old.units += counter.Used()
			old.ends = max(old.ends, counter.Now+counter.Outcome.Reset)
		}
	}
	return old
}

// atEndpoint returns an op that reads the same client's counter at another endpoint.
func atEndpoint(op *Op, id uint64) *Op {
	from := op.Endpoint
	other := &Op{Endpoint: &Endpoint{ID: id, Base: from.Base}}
	other.Policy = op.Policy
	other.Rule = op.Rule
	other.Key = bytes.ReplaceAll(op.Key, key.AppendEndpoint(nil, from.ID), key.AppendEndpoint(nil, id))
	other.Counter = op.Counter
	if from.InCounter {
		// A second limit of the same kind on a route has the next number.
		place := op.Counter - (from.Base ^ from.ID)
		other.Counter = (from.Base ^ id) + place
	}
	return other
}

// rule returns one under which a fixed window ends when the old use would have.
func (old oldUse) rule(r *algorithm.Rule) *algorithm.Rule {
	if r.Algorithm != algorithm.FixedWindow {
		return r
	}
	cut := *r
	cut.Ends = [3]int64{old.ends, old.ends, old.ends + 2*r.Interval}
	return &cut
}
