package adapter

import (
	"strings"

	"github.com/ratelimit/ratelimit/core/api"
)

// Exchange is a framework's own value for one request under way, such as Gin's Context.
// It is nil unless the framework can bring a request to the same middleware twice.
type Exchange any

// continuedBy tells a request on its way from a sub-request that shares its context.
// The caller holds the lock. This is the whole rule:
//
//  1. A request with another method or path is a sub-request.
//  2. Otherwise, a middleware that has not admitted the request continues it.
//  3. One that has admitted it sees a sub-request, unless this is the same exchange, and
//     none of its middlewares has returned yet. Then the middleware is mounted twice,
//     or Gin's HandleContext has handed the request on.
//
// A sub-request is charged anew, so a doubtful case never goes free.
func (s *state) continuedBy(p *Pass, rt *Route) bool {
	if !sameTarget(s.message, p.req.Message) {
		return false
	}
	for _, v := range s.visits {
		if v.stage != p.stage {
			continue
		}
		if s.returned.Load() || !rt.sameExchange(v.exchange, p.exchange) {
			return false
		}
	}
	return true
}

// sameTarget compares a request with the first as that is now, so a path that was
// rewritten in place is the same. So is one that StripPrefix has shortened.
func sameTarget(first, m api.Message) bool {
	if m.Method() != first.Method() {
		return false
	}
	firstPath, path := first.URL().Path, m.URL().Path
	stripped := m.RequestURI() == first.RequestURI() && strings.HasSuffix(firstPath, path)
	return path == firstPath || stripped
}
