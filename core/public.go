package core

import (
	"net/http"
	"slices"
	"strings"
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

// reachKey keeps apart requests that share an endpoint but may get different
// handlers, so that one of them cannot switch off the limit of another.
type reachKey struct {
	endpoint      uint64
	routed, slash bool
}

func (e *Engine) reachOf(p *plan, path string) *reach {
	key := reachKey{p.endpoint.id, p.endpoint.routed, strings.HasSuffix(path, "/")}
	cached := &p.reach
	if key.slash {
		cached = &p.reachWithSlash
	}
	r := cached.Load()
	if r == nil {
		known, _ := e.reach.LoadOrStore(key, &reach{})
		r, _ = known.(*reach)
		cached.Store(r)
	}
	return r
}

// succeeded tells a handler's answer from authentication's. A redirect is how a
// form succeeds, but also how a page sends a stranger to log in.
func succeeded(r *http.Request, status int) bool {
	redirected := status == http.StatusFound || status == http.StatusSeeOther
	return status/100 == 2 || status == http.StatusNotModified || redirected && r.Method != http.MethodGet && r.Method != http.MethodHead
}

// chargeUntilAuth is the first stage of a plan with after-auth policies.
func (f *flow) chargeUntilAuth(rt *Route) error {
	if f.plan.merged { // it shows nothing about either of its routes
		return f.charge(store.Take, f.plan.public, rt)
	}
	switch f.reach = f.engine.reachOf(f.plan, f.http.URL.Path); {
	case f.reach.authenticated.Load():
	case f.reach.public.Load():
		return f.charge(store.Take, f.plan.public, rt)
	case f.visit != nil:
		f.end().learn = true
	}
	return f.charge(store.Take, f.plan.before, rt)
}

// succeededWithoutAuth marks the endpoint public, and counts the request that
// showed it like those that will follow.
func (f *flow) succeededWithoutAuth() {
	f.reach.public.Store(true)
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
	if f.reach != nil && !f.reach.authenticated.Load() {
		f.reach.authenticated.Store(true)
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
