package adapter

import (
	"net/http"
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit/core/adapter/internal/header"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// request is the state of one request under one engine. Later middlewares find it
// among the running requests, or through the context. It is pooled, as allocating
// it would cost more than the decisions do ("Two stages" in examples/bench).
type request struct {
	// running is the request's place among those, until its first middleware returns.
	running link

	mu sync.Mutex
	// use counts the requests that have had this value, and passes the
	// middlewares that are at work on the present one.
	use    uint64
	passes int
	// kept says that the state may be needed after they have all returned, and
	// identified that the after-auth middleware was reached, whatever it said.
	kept, identified bool
	first            looks
	progress         progress
	entries          []entry
	receipts         []*decide.Receipt
}

// progress is how far a request has come. A stage works on a copy, so that no
// function of the application's runs under a lock.
type progress struct {
	client   decide.Client
	decision decide.Decision
	// limits are those of the route, once a first or second stage has found them.
	limits    *rules.RouteLimits
	space     header.Space
	addressed bool
}

// entry is a middleware that has admitted the request.
type entry struct {
	stage *Stage
	left  bool
}

// handle is a request's state for as long as it has not gone to another request.
type handle struct {
	*request
	use uint64
}

var requests = sync.Pool{New: func() any { return new(request) }}

// newRequest returns a state on which the calling middleware is at work.
func newRequest() handle {
	s, _ := requests.Get().(*request)
	s.passes = 1
	return handle{s, s.use}
}

// lock reports whether the state is still the handle's, and then holds its lock.
func (h handle) lock() bool {
	if h.request == nil {
		return false
	}
	if h.mu.Lock(); h.request.use != h.use {
		h.mu.Unlock()
		return false
	}
	return true
}

// resume copies out how far the request has come, if the arrival continues it.
// The middleware is then at work on it, and has to call leave.
func (h handle) resume(at *arrival, p *progress) bool {
	if !h.lock() {
		return false
	}
	defer h.mu.Unlock()
	if !at.continues(&h.first, h.entries) {
		return false
	}
	*p, h.progress.space = h.progress, header.Space{} // only one may write into it
	p.decision.Continue()
	h.passes++
	return true
}

// peek copies out how far the request has come, if it is not over.
func (h handle) peek(p *progress) bool {
	if !h.lock() {
		return false
	}
	defer h.mu.Unlock()
	*p = h.progress
	p.decision.Continue()
	return true
}

// enter notes that a middleware has admitted the request and passes on r. It
// returns the number for leave.
func (h handle) enter(at *arrival, p *progress, r *http.Request, isNew, keep bool) int {
	if isNew { // nobody else can reach it yet
		h.first = looks{at.exchange, pointerOf(at.header), pointerOf(r.Header), r, r.URL, r.Method, r.RequestURI, r.URL.Path}
		defer running.add(at.key(), at.stage.engine, h)
	} else {
		h.mu.Lock()
		defer h.mu.Unlock()
	}
	h.progress, h.entries = *p, append(h.entries, entry{stage: at.stage})
	h.kept, h.identified = h.kept || keep, h.identified || p.client.Identified
	if receipt := p.decision.Receipt(); receipt != nil {
		h.receipts = append(h.receipts, receipt)
	}
	return len(h.entries)
}

// leave notes that a middleware has returned, with the number from enter or 0.
// A request that was cut short may still have a goroutine on its way to a later
// stage, so its state is kept.
func (h handle) leave(entered int, awaitedAuth, cancelled bool) (identified bool) {
	if entered == 1 {
		running.remove(h.request)
	}
	h.mu.Lock()
	if entered > 0 {
		h.entries[entered-1].left = true
	}
	identified, h.kept = h.identified, h.kept || cancelled || awaitedAuth && !h.identified
	h.passes--
	over := h.passes == 0 && !h.kept
	if over {
		h.request.use++
		h.identified, h.entries, h.receipts = false, h.entries[:0], nil
	}
	if h.mu.Unlock(); over {
		requests.Put(h.request)
	}
	return identified
}

// refundEstimates does so if the arrival is this request on its way to its first
// handler, and reports whether it is.
func (h handle) refundEstimates(at *arrival) bool {
	if !h.lock() {
		return false
	}
	receipts := h.receipts
	onItsWay := at.continues(&h.first, nil) && !slices.ContainsFunc(h.entries, func(e entry) bool { return e.stage == at.stage || e.left })
	h.mu.Unlock()
	for i := 0; onItsWay && i < len(receipts); i++ {
		receipts[i].RefundEstimates()
	}
	return onItsWay
}

// open returns the receipts so far, and whether the after-auth middleware was
// reached. With identify, it has been.
func (h handle) open(identify bool) (receipts []*decide.Receipt, identified bool) {
	if !h.lock() {
		return nil, false
	}
	defer h.mu.Unlock()
	h.identified = h.identified || identify
	return h.receipts, h.identified
}
