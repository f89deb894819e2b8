package core

import "sync/atomic"

// Gin and Echo can send one request through a middleware twice, and mounting does
// not show it. Carrying state on every request in case they do would cost more than
// the decision ("Two stages" in examples/bench). So a request without state
// only holds a seat while it runs. If one is ever found in its own seat, the
// engine keeps state from then on.

const seatBits = 12

type seats [1 << seatBits]seat

type seat struct {
	exchange atomic.Uintptr
	plan     *plan // what the holder was charged
}

// seatOf returns the one seat that an exchange can take, by Fibonacci hashing.
func (s *seats) seatOf(exchange uintptr) *seat {
	return &s[uint64(exchange)*0x9e3779b97f4a7c15>>(64-seatBits)]
}

// sitDown takes the seat for a request that has passed its stage. If another has
// taken it meanwhile, the request gets state after all.
func (f *flow) sitDown(stage *Stage, s *seat, exchange uintptr, pass *Pass) {
	if s.exchange.CompareAndSwap(0, exchange) {
		s.plan, pass.seat = f.plan, s
	} else if pass.Rejection == nil {
		v := newVisit(stage, f.rules, f.plan, f.http)
		v.flow.decision, v.flow.address, v.flow.addressKnown = f.decision, f.address, f.addressKnown
		v.flow.passedFirst, pass.Request = true, &v.request
		v.shareUploads(f.http, pass)
	}
}

// resume notes the policies of a request's first pass, if this is its second.
func (f *flow) resume(s *seat, exchange uintptr) {
	if s.exchange.Load() != exchange {
		return
	}
	f.engine.keepState.Store(true)
	for _, b := range s.plan.all {
		f.decision.push().tier = b.policy.base
	}
}

// Leave must be called when the handler has returned, by an adapter that sets
// Route.Exchange.
func (p *Pass) Leave() {
	if p.seat != nil {
		p.seat.exchange.Store(0)
	}
}
