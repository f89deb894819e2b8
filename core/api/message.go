package api

import (
	"context"
	"net/http"
	"net/url"
)

// Message is a request as the engine reads it, whatever its transport. Only the
// author of an adapter needs it.
type Message interface {
	// Context returns the request's context.
	Context() context.Context
	// WithContext returns a copy with another context.
	WithContext(context.Context) Message

	// Method and URL are what rules match. The URL needs only a path and a query.
	Method() string
	URL() *url.URL
	// RequestURI returns the target as the client sent it, before any rewriting.
	RequestURI() string
	// Host returns the host that the client asked for.
	Host() string
	// Peer returns the address at the other end of the socket, with its port.
	Peer() string
	// Header returns the lines of the header with this canonical name.
	Header(name string) []string

	// HTTP returns the request for the application's own functions, or nil on
	// another transport.
	HTTP() *http.Request
}

// Sized is a Message whose payload stays in memory while it waits, as that of a gRPC call does.
// It may wait only if those bytes fit beside the ones of all other requests that wait.
type Sized interface {
	Message
	// Size returns the bytes of the payload that have been received.
	Size() int64
	// Received reports whether that is all that there will be.
	Received() bool
	// Receive blocks until the payload has been received, or cannot be.
	Receive()
}
