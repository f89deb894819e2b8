package adapter

import (
	"context"
	"net/http"

	"github.com/ratelimit/ratelimit/core/internal/decide"
	"github.com/ratelimit/ratelimit/core/internal/header"
)

// carrier is the context that has a request's state. It holds the copy of the
// request, the state and room for headers too, so that all cost one allocation
// ("Two stages" in examples/bench). It is never reused: handlers may keep it.
type carrier struct {
	context.Context
	// outer is another engine's, or that of the request which sent this one.
	outer   *carrier
	request *request

	http  http.Request
	own   request
	space header.Space
}

type carrierKey struct{}

// newCarrier carries a state, or with nil a new one.
func newCarrier(r *http.Request, outer *carrier, state *request) *carrier {
	c := &carrier{Context: r.Context(), outer: outer, request: state}
	if c.http = *r.WithContext(c); state == nil {
		c.request = &c.own
		return c
	}
	state.mu.Lock()
	defer state.mu.Unlock()
	state.pooled = false
	return c
}

// Value implements context.Context.
func (c *carrier) Value(key any) any {
	if key == (carrierKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// carrierOf returns the latest carrier, or nil.
func carrierOf(ctx context.Context) *carrier {
	c, _ := ctx.Value(carrierKey{}).(*carrier)
	return c
}

// requestOf returns the latest state under an engine, or nil.
func (c *carrier) requestOf(e *decide.Engine) *request {
	for ; c != nil; c = c.outer {
		if c.request.engine == e {
			return c.request
		}
	}
	return nil
}

// requests returns the latest state under each engine, the innermost first.
func (c *carrier) requests() (all []*request) {
	for at := c; at != nil; at = at.outer {
		if c.requestOf(at.request.engine) == at.request {
			all = append(all, at.request)
		}
	}
	return all
}
