// Package httpmessage shows an http.Request to the engine as an api.Message.
package httpmessage

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/ratelimit/ratelimit/core/api"
)

// Of returns the message of a request, which must not be nil. It allocates nothing.
func Of(r *http.Request) api.Message { return message{r} }

type message struct{ r *http.Request }

func (m message) Context() context.Context                    { return m.r.Context() }
func (m message) WithContext(ctx context.Context) api.Message { return message{m.r.WithContext(ctx)} }
func (m message) Method() string                              { return m.r.Method }
func (m message) URL() *url.URL                               { return m.r.URL }
func (m message) RequestURI() string                          { return m.r.RequestURI }
func (m message) Host() string                                { return m.r.Host }
func (m message) Peer() string                                { return m.r.RemoteAddr }
func (m message) Header(name string) []string                 { return m.r.Header[name] }
func (m message) HTTP() *http.Request                         { return m.r }

// Timeout returns the shorter of the server's read and write timeouts, or zero.
func (m message) Timeout() (shortest time.Duration) {
	server, ok := m.r.Context().Value(http.ServerContextKey).(*http.Server)
	if !ok {
		return 0
	}
	for _, timeout := range []time.Duration{server.ReadTimeout, server.WriteTimeout} {
		if timeout > 0 && (shortest == 0 || timeout < shortest) {
			shortest = timeout
		}
	}
	return shortest
}
