package core

import (
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/store"
)

// reach is what requests have shown of an endpoint: routers do not tell which
// routes have the after-auth middleware.
type reach struct {
	// public: a request succeeded without it. authenticated: a request reached
	// it, which is final.
	public, authenticated atomic.Bool
}

func (e *Engine) reachOf(p *plan) *reach {
	r := p.reach.Load()
	if r == nil {
		known, _ := e.reach.LoadOrStore(p.endpoint.id, &reach{})
		r, _ = known.(*reach)
		p.reach.Store(r)
	}
	return r
}

// chargeUntilAuth is the first stage of a plan with after-auth policies.
func (f *flow) chargeUntilAuth(rt *Route) error {
	switch r := f.engine.reachOf(f.plan); {
	case r.authenticated.Load():
	case r.public.Load():
		return f.charge(store.Take, f.plan.public, rt)
	case f.visit != nil:
		f.end().learn = true
	}
	return f.charge(store.Take, f.plan.before, rt)
}

// succeededWithoutAuth marks the endpoint public, and counts the request that
// showed it like those that will follow.
func (f *flow) succeededWithoutAuth() {
	f.engine.reachOf(f.plan).public.Store(true)
	own := slices.DeleteFunc(slices.Clone(f.plan.after), func(b binding) bool { return !b.ownRule() })
	skipped := slices.DeleteFunc(slices.Clone(f.plan.after), func(b binding) bool { return b.ownRule() })
	f.engine.logEach(skipped, "public",
		"ratelimit: a route succeeded without the after-auth middleware, so this policy of the default skips it; if the route is not public, mount the middleware on it")
	f.engine.logEach(own, "unreached",
		"ratelimit: a route succeeded without the after-auth middleware, so this policy of its rule counts by address; mount the middleware on it, or use key: ip")
	own = slices.DeleteFunc(own, func(b binding) bool { return b.policy.limiter != nil })
	_ = f.charge(store.Take, own, &Route{}) // the response is gone; the next request meets the error
}

// reachedAuth withdraws the charges that after-auth policies got by address, as
// they are about to be charged by identity.
func (f *flow) reachedAuth() {
	if len(f.plan.after) == 0 {
		return
	}
	if r := f.engine.reachOf(f.plan); !r.authenticated.Load() {
		r.authenticated.Store(true)
	}
	f.refund(func(h *hold) bool {
		return h.provisional && slices.ContainsFunc(f.plan.after, func(b binding) bool { return b.policy == h.policy })
	})
}

func (e *Engine) logEach(list []binding, topic, message string) {
	for _, b := range list {
		e.log.once(topic, b.policy.name, message)
	}
}
