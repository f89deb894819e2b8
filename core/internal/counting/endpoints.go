package counting

import (
	"context"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/support/memo"
	"github.com/ratelimit/ratelimit/core/store"
)

// Times are in microseconds.
const (
	second = 1_000_000
	day    = 86_400 * second
	// registerForAtMost is the longest that an elastic window can be stretched.
	registerForAtMost = 3660 * day
)

// registrationSalt names an endpoint's registration. It is part of the stored format.
var registrationSalt = key.Fingerprint("endpoint")

// endpointRegister notes in the store at which endpoints a policy is being counted, and
// since when. The first release kept no such register, so migration learns two things:
//
//   - The counters of a method that is registered are in use, and are no old ones.
//   - Once a shared endpoint has been registered for longer than any counter can last, there
//     is nothing more to look for, however often the servers restart.
//
// A registration is one counter for all clients: an elastic window with room for one request.
// Its start says since when, and each further request stretches it. A process sends
// one at its first request there, and then at most once a day.
type endpointRegister struct {
	store *failover
	// kept is false for a store without elastic windows. There no endpoint is registered,
	// and each process goes by the time of its own first request.
	kept  bool
	known memo.Map[uint64, *registration]
}

// registration is what this process knows of one. Its times are on the store's clock.
type registration struct {
	// since is zero until the store has answered.
	since, renewAt atomic.Int64
}

func renewalInterval(r *algorithm.Rule) int64 { return max(lifetime(r), day) }

func registrationCounter(e *Endpoint) uint64 { return e.Base ^ e.ID ^ registrationSalt }

// registrationOf returns the op of a counter's registration, which outlasts each counter that is
// charged before the next renewal.
func registrationOf(op *Op, cost int64) *Op {
	rule := &algorithm.Rule{
		Algorithm:  algorithm.ElasticWindow,
		Limit:      1,
		Capacity:   1,
		Interval:   2 * renewalInterval(op.Rule),
		MaxLockout: registerForAtMost,
	}
	return &Op{Op: store.Op{Counter: registrationCounter(op.Endpoint), Key: key.AppendGlobal(nil), Policy: op.Policy, Rule: rule, Cost: cost}}
}

// renew registers the endpoint of an op that the store has just charged, if that is due.
func (reg *endpointRegister) renew(ctx context.Context, op *Op) {
	m, ok := reg.known.Get(registrationCounter(op.Endpoint))
	if !ok {
		m = reg.known.Put(registrationCounter(op.Endpoint), new(registration))
	}
	if !reg.kept {
		m.since.CompareAndSwap(0, op.Now)
		return
	}
	// One request renews. If it fails, another tries a second later.
	due := m.renewAt.Load()
	if op.Now < due || !m.renewAt.CompareAndSwap(due, op.Now+second) {
		return
	}
	renewal := registrationOf(op, 1)
	if reg.store.toStore(ctx, store.Take, []*Op{renewal}) == nil {
		m.since.Store(renewal.Outcome.Stamp)
		m.renewAt.Store(op.Now + renewalInterval(op.Rule))
	}
}

// outlivedOldCounters reports whether an op's endpoint has been registered for so long
// that the first release's counters have all expired.
func (reg *endpointRegister) outlivedOldCounters(op *Op) bool {
	m, ok := reg.known.Get(registrationCounter(op.Endpoint))
	return ok && m.since.Load() != 0 && op.Now-m.since.Load() > lifetime(op.Rule)
}

// lacks reports whether the store says that an op's endpoint is not registered.
func (reg *endpointRegister) lacks(ctx context.Context, op *Op) bool {
	if !reg.kept {
		return true
	}
	m := registrationOf(op, 0)
	return reg.store.read(ctx, []*Op{m}) == nil && m.Used() == 0
}
