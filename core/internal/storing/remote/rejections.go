package remote

import (
	"errors"
	"hash/maphash"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
	"github.com/ratelimit/ratelimit/core/store"
)

const (
	// rememberFor bounds, in microseconds, how long another process's reset or
	// cancellation goes unseen.
	rememberFor = 1_000_000
	cacheSize   = 1 << 14
)

// Rejections answers a rejected client's repeated requests without the server.
//
// A rejection is remembered under a hash of all that decided it, which includes a
// version of each of its counters. Whatever this process does to a counter raises
// that version, so the rejection is no longer found. Both tables are of fixed size:
// a collision only costs a call to the server.
type Rejections struct {
	now  func() int64
	seed maphash.Seed
	// era is a version of all counters at once.
	era      atomic.Uint64
	versions [cacheSize]atomic.Uint32
	cache    [cacheSize]atomic.Pointer[rejection]
}

type rejection struct {
	request  uint64
	outcomes []algorithm.Outcome
	// answered is on the store's clock; received and until are on the engine's.
	answered, received, until int64
}

// NewRejections returns one that goes by the engine's clock.
func NewRejections(now func() int64) *Rejections {
	return &Rejections{now: now, seed: maphash.MakeSeed()}
}

// Apply answers from memory, or else has ask give each op its answer or its Err. That reports
// whether it has charged something that it then had to refund.
func (r *Rejections) Apply(verb store.Verb, ops []store.Op, ask func() (refunded bool)) {
	guard.SetErr(ops, nil)
	var request uint64
	sent := r.now()
	if verb == store.Take {
		request = r.identify(ops)
		if r.recall(request, ops, sent) {
			return
		}
	}
	refunded := ask()

	err := guard.FirstErr(ops)
	rejected := err == nil && verb == store.Take && guard.Rejects(ops) && !Penalises(ops)
	switch {
	case err != nil && !errors.Is(err, store.ErrBusy):
		r.forgetAll() // or an answer from memory would pass for a recovery
	case refunded:
		r.forgetAll() // the charge may have caused one
	case rejected && request != 0:
		r.remember(request, ops, sent, r.now())
	case !rejected && verb != store.Peek:
		r.forget(verb, ops)
	}
}

// identify hashes all that decides a request. It returns 0 if another process's
// refund is likely to change the answer.
func (r *Rejections) identify(ops []store.Op) uint64 {
	type terms struct {
		earlierOps, counter        uint64
		limit, capacity, end, cost int64
		version                    uint32
		cannotReject               bool
	}
	request := r.era.Load()
	for i := range ops {
		op := &ops[i]
		if op.Refundable {
			return 0
		}
		counter := keyhash.Of(op.Counter, op.Key)
		request = maphash.Comparable(r.seed, terms{
			earlierOps:   request,
			counter:      counter,
			limit:        op.Rule.Limit,
			capacity:     op.Rule.Capacity,
			end:          op.Rule.Ends[1],
			cost:         op.Cost,
			version:      r.versions[counter%cacheSize].Load(),
			cannotReject: op.Shadow || op.Rule.Soft,
		})
	}
	return request
}

// forgetAll drops all rejections, including those of requests under way.
func (r *Rejections) forgetAll() { r.era.Add(1) }

// forget drops the rejections that a call has made untrue. A Take of a counter that
// clients share is left out: others' traffic would send every rejected client to the server.
func (r *Rejections) forget(verb store.Verb, ops []store.Op) {
	for i := range ops {
		op := &ops[i]
		shared := op.Policy != nil && op.Policy.Breadth != store.OneClient
		if verb != store.Take || !shared {
			r.versions[keyhash.Of(op.Counter, op.Key)%cacheSize].Add(1)
		}
	}
}

// recall fills in the ops, if the request's rejection still holds.
func (r *Rejections) recall(request uint64, ops []store.Op, now int64) bool {
	known := r.cache[request%cacheSize].Load()
	if known == nil || known.request != request {
		return false
	}
	if now < known.received || now >= known.until {
		return false
	}
	elapsed := now - known.received
	for i, out := range known.outcomes {
		out.Reset = max(out.Reset-elapsed, 0)
		out.Wait = max(out.Wait-elapsed, 0)
		ops[i].Outcome = out
		ops[i].Now = known.answered + elapsed
	}
	return true
}

// remember keeps a rejection until its numbers next change. Counting that from
// the sending, and waits from the reply, errs on the client's side in both.
func (r *Rejections) remember(request uint64, ops []store.Op, sent, received int64) {
	known := &rejection{request: request, answered: ops[0].Now, received: received, until: sent + rememberFor}
	for i := range ops {
		out := ops[i].Outcome
		known.outcomes = append(known.outcomes, out)
		if !out.Allowed {
			known.until = min(known.until, sent+out.Wait, sent+out.Reset)
		}
	}
	r.cache[request%cacheSize].Store(known)
}
