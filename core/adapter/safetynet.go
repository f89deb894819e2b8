package adapter

import (
	"log/slog"
	"net/http"

	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// safetyNets is what a request is charged if it succeeds without the after-auth middleware.
type safetyNets struct {
	state    *state
	req      decide.Request
	bindings []rules.Binding
}

func (n *safetyNets) charge(status int) {
	if n.state.reachedAuth.Load() || !succeeded(n.req.Message.Method(), status) {
		return
	}
	logEach(n.state.engine, slog.LevelWarn, n.bindings, "a route succeeded without the after-auth middleware, so this policy of its rule "+
		"counts by address and in this process only; mount the middleware on the route, or use key: ip")
	n.state.engine.Decider.SafetyNets.Charge(&n.req, n.bindings, status)
}

// succeeded tells a handler's answer from authentication's.
func succeeded(method string, status int) bool {
	switch status {
	case http.StatusNotModified, http.StatusSwitchingProtocols:
		return true
	case http.StatusFound, http.StatusSeeOther:
		// A redirect is how a form succeeds, but also how a page sends a stranger to log in.
		return method != http.MethodGet && method != http.MethodHead
	default:
		return status/100 == 2
	}
}
