package adapter

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/ratelimit/ratelimit/core/internal/decide"
)

// request is the state of one request under one engine, from its first middleware
// on. Later ones find it among the running requests, or in the context.
type request struct {
	engine *decide.Engine
	// running is the request's place among those, until its first middleware returns.
	running link
	// first is how the request looked to that middleware.
	first looks

	mu       sync.Mutex
	progress progress
	receipts []*decide.Receipt
	entries  []entry
	// identified says that the after-auth middleware was reached, whatever it said.
	identified bool
	// pooled says that no context has the state, so it ends with its first middleware.
	pooled     bool
	entrySpace [2]entry
}

// entry is a middleware that has admitted the request.
type entry struct {
	stage *Stage
	left  bool
}

// arrival is a request as it comes to a middleware.
type arrival struct {
	stage    *Stage
	r        *http.Request
	header   http.Header // the response's
	exchange uintptr
}

// looks is what tells a request from the sub-requests that its handler may send.
type looks struct {
	exchange           uintptr
	response, header   unsafe.Pointer
	http               *http.Request
	url                *url.URL
	method, sent, path string
}

// pointerOf returns what makes a map that map.
func pointerOf(h http.Header) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&h)) }

var requests = sync.Pool{New: func() any { return new(request) }}

func pooledRequest() *request {
	state, _ := requests.Get().(*request)
	state.pooled = true
	return state
}

// findRequest returns the state that an arrival continues, if it is not a new
// request, and the context's latest carrier.
func findRequest(at *arrival) (state *request, outer *carrier) {
	e := at.stage.engine
	outer = carrierOf(at.r.Context())
	if at.exchange != 0 || e.Mounts().Count.Load() > 1 {
		state = running.find(at.key(), e)
	}
	if state == nil {
		state = outer.requestOf(e)
	}
	if state != nil && !state.continuedBy(at) {
		state = nil
	}
	return state, outer
}

// key names the exchange that an arrival is part of.
func (at *arrival) key() uintptr {
	if at.exchange != 0 {
		return at.exchange
	}
	return uintptr(pointerOf(at.header))
}

// continuedBy tells the request itself from a sub-request, which may share its
// context, its headers or its writer. A doubtful one is new, and so is charged.
func (s *request) continuedBy(at *arrival) bool {
	first, r := &s.first, at.r
	sameResponse, sameHeader := pointerOf(at.header) == first.response, pointerOf(r.Header) == first.header
	// StripPrefix shortens the path, and TimeoutHandler brings a writer of its own.
	sameTarget := r.Method == first.method && r.RequestURI == first.sent && strings.HasSuffix(first.path, r.URL.Path)

	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.ContainsFunc(s.entries, func(e entry) bool { return e.stage == at.stage }) {
		return sameTarget || sameResponse && (sameHeader || r.RequestURI == first.sent)
	}
	// Only a framework can bring a request to one middleware twice, and the second
	// pass then runs inside the first.
	return at.exchange != 0 && at.exchange == first.exchange &&
		!slices.ContainsFunc(s.entries, func(e entry) bool { return e.stage == at.stage && e.left }) &&
		(sameHeader && (r.URL == first.url || r == first.http) || sameTarget && sameResponse)
}

// resume copies out how far the request has come.
func (s *request) resume(p *progress) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*p = s.progress
	p.decision.Continue()
}

// enter notes that a middleware has admitted the request and passes on r. It
// returns the number for leave.
func (s *request) enter(at *arrival, p *progress, r *http.Request) int {
	if s.engine == nil { // nobody else has the state yet
		s.engine, s.entries = at.stage.engine, s.entrySpace[:0]
		s.first = looks{at.exchange, pointerOf(at.header), pointerOf(r.Header), r, r.URL, r.Method, r.RequestURI, r.URL.Path}
		defer running.add(at.key(), s)
	} else {
		s.mu.Lock()
		defer s.mu.Unlock()
	}
	s.progress, s.entries, s.identified = *p, append(s.entries, entry{stage: at.stage}), s.identified || p.client.Identified
	if receipt := p.decision.Receipt(); receipt != nil {
		s.receipts = append(s.receipts, receipt)
	}
	return len(s.entries) - 1
}

// leave notes that a middleware has returned.
func (s *request) leave(entry int) (identified bool) {
	if entry == 0 {
		running.remove(s)
	}
	s.mu.Lock()
	s.entries[entry].left, identified = true, s.identified
	over := entry == 0 && s.pooled
	s.mu.Unlock()
	if over {
		*s = request{}
		requests.Put(s)
	}
	return identified
}

// identify notes that the after-auth middleware was reached, and returns the
// receipts so far.
func (s *request) identify() []*decide.Receipt {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.identified = true
	return s.receipts
}

// open returns the receipts so far, and whether the after-auth middleware was reached.
func (s *request) open() (receipts []*decide.Receipt, identified bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.receipts, s.identified
}
