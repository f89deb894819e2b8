package adapter

import (
	"context"
	"net/http"

	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
)

// carrier is the context that leads to a request's state. It holds the copy of
// the request too, so that both cost one allocation. Handlers may keep it.
type carrier struct {
	context.Context
	// outer is another engine's, or that of the request which sent this one.
	outer  *carrier
	engine *decide.Engine
	state  handle
	http   http.Request
}

type carrierKey struct{}

func newCarrier(r *http.Request, outer *carrier, e *decide.Engine, state handle) *carrier {
	c := &carrier{Context: r.Context(), outer: outer, engine: e, state: state}
	c.http = *r.WithContext(c)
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

// stateOf returns the latest state under an engine, or the zero handle.
func (c *carrier) stateOf(e *decide.Engine) handle {
	for ; c != nil; c = c.outer {
		if c.engine == e {
			return c.state
		}
	}
	return handle{}
}

// latest returns the latest carrier of each engine, the innermost first.
func (c *carrier) latest() (all []*carrier) {
	for at := c; at != nil; at = at.outer {
		if c.stateOf(at.engine) == at.state {
			all = append(all, at)
		}
	}
	return all
}
