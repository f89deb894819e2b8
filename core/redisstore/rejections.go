package redisstore

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

const (
	// rememberFor bounds, in microseconds, how long a reset by another process
	// goes unseen.
	rememberFor    = 1_000_000
	rejectionSlots = 1 << 14
)

// rejections answers a blocked client's repeated requests without Redis. Each
// request has one slot, and a newer rejection takes it over.
type rejections struct {
	seed  maphash.Seed
	era   atomic.Uint64
	slots [rejectionSlots]atomic.Pointer[rejection]
}

type rejection struct {
	request  uint64
	outcomes []algorithm.Outcome
	// answered is on the store's clock; received and until are on the engine's.
	answered, received, until int64
}

// identify hashes all that decides a request. It returns 0 if a refund could
// change the answer.
func (r *rejections) identify(ops []store.Op) uint64 {
	type terms struct {
		before, counter, key       uint64
		limit, capacity, end, cost int64
		shadow                     bool
	}
	request := r.era.Load()
	for i := range ops {
		op := &ops[i]
		if op.Refundable {
			return 0
		}
		request = maphash.Comparable(r.seed, terms{request, op.Counter, maphash.Bytes(r.seed, op.Key), op.Rule.Limit, op.Rule.Capacity, op.Rule.Ends[1], op.Cost, op.Shadow})
	}
	return request
}

// forget drops all rejections, including those of requests under way.
func (r *rejections) forget() { r.era.Add(1) }

// recall fills in the ops, if the request's rejection still holds.
func (r *rejections) recall(request uint64, ops []store.Op, now int64) bool {
	known := r.slots[request%rejectionSlots].Load()
	if known == nil || known.request != request || now < known.received || now >= known.until {
		return false
	}
	elapsed := now - known.received
	for i, out := range known.outcomes {
		out.Reset, out.Wait = max(out.Reset-elapsed, 0), max(out.Wait-elapsed, 0)
		ops[i].Outcome, ops[i].Now = out, known.answered+elapsed
	}
	return true
}

// remember keeps a rejection until its numbers next change. Counting that from
// the sending, and waits from the reply, errs on the client's side in both.
func (r *rejections) remember(request uint64, ops []store.Op, sent, received int64) {
	known := &rejection{request: request, answered: ops[0].Now, received: received, until: sent + rememberFor}
	for i := range ops {
		out := ops[i].Outcome
		if known.outcomes = append(known.outcomes, out); !out.Allowed {
			known.until = min(known.until, sent+out.Wait, sent+out.Reset)
		}
	}
	r.slots[request%rejectionSlots].Store(known)
}
