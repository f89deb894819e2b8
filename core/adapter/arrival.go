package adapter

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unsafe"
)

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

// find returns the state that may be the arrival's: that of its exchange, or else
// the one in its context.
func (at *arrival) find(outer *carrier) (state handle) {
	e := at.stage.engine
	if at.exchange != 0 || e.Mounts().Count.Load() > 1 {
		state = running.find(at.key(), e)
	}
	if state.request == nil {
		return outer.stateOf(e)
	}
	return state
}

// key names the exchange that an arrival is part of.
func (at *arrival) key() uintptr {
	if at.exchange != 0 {
		return at.exchange
	}
	return uintptr(pointerOf(at.header))
}

// continues tells a request that is on its way from a sub-request, which may share
// its context, its headers or its writer. A doubtful one is new, and so is charged.
func (at *arrival) continues(first *looks, entries []entry) bool {
	r := at.r
	sameResponse, sameHeader := pointerOf(at.header) == first.response, pointerOf(r.Header) == first.header
	// StripPrefix shortens the path, and TimeoutHandler brings a writer of its own.
	sameTarget := r.Method == first.method && r.RequestURI == first.sent && strings.HasSuffix(first.path, r.URL.Path)
	if !slices.ContainsFunc(entries, func(e entry) bool { return e.stage == at.stage }) {
		return sameTarget || sameResponse && (sameHeader || r.RequestURI == first.sent)
	}
	// Only a framework can bring a request to one middleware twice, and the second
	// pass then runs inside the first.
	return at.exchange != 0 && at.exchange == first.exchange &&
		!slices.ContainsFunc(entries, func(e entry) bool { return e.stage == at.stage && e.left }) &&
		(sameHeader && (r.URL == first.url || r == first.http) || sameTarget && sameResponse)
}
