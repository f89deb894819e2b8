package adapter

import (
	"strings"

	"github.com/ratelimit/ratelimit/core/api"
)

// Exchange is a framework's own value for one request under way, such as Gin's Context.
// It is nil unless the framework can bring a request to the same middleware twice.
type Exchange any

// continuedBy tells a request on its way from a sub-request that shares its context.
// This is the whole rule:
//
//  1. A request with another method or target is a sub-request.
//  2. A middleware that has not admitted the request continues it, unless one handler
//     has run and the path was then rewritten for another, as a batch may do.
//  3. One that has admitted it sees a sub-request, unless it is still at work on the
//     same exchange, and has never returned from it. Then the middleware is mounted
//     twice, or Gin's HandleContext has handed the request on.
//
// A sub-request is charged anew, so a doubtful case never goes free. The caller holds
// the lock, which keeps an exchange from ending while it is being compared.
func (s *state) continuedBy(p *Pass, rt *Route) bool {
	if !sameTarget(s.message, p.req.Message) {
		return false
	}
	admitted := false
	for _, v := range s.visits {
		if v.stage != p.stage {
			continue
		}
		if v.left || !rt.sameExchange(v.exchange, p.exchange) {
			return false
		}
		admitted = true
	}
	handlerHasRun := s.visits[len(s.visits)-1].left
	rewritten := p.req.Message.URL().Path != s.path
	return admitted || !handlerHasRun || !rewritten
}

// sameTarget compares a request with the first as that is now, so a URL that was
// rewritten in place is the same. So is a copy of what the client has sent, even if
// StripPrefix has shortened its path or authentication has taken a token off its query.
func sameTarget(first, m api.Message) bool {
	if m.Method() != first.Method() {
		return false
	}
	was, is := first.URL(), m.URL()
	if m.RequestURI() == first.RequestURI() {
		return strings.HasSuffix(was.Path, is.Path)
	}
	return is.Path == was.Path && is.RawQuery == was.RawQuery
}
