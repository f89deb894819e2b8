package replay

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/httpmessage"
	"github.com/ratelimit/ratelimit/core/internal/deciding/message"
	"github.com/ratelimit/ratelimit/core/internal/deciding/route"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/engine"
)

// logClock stands at the latest request. Its timers are the system's: only a request
// that is still under way needs one, and here each ends before the next begins.
type logClock struct {
	clockwork.Clock
	now int64
}

func (c *logClock) Now() time.Time { return time.UnixMicro(c.now) }

// player takes entries through both stages, as a service's middlewares would.
type player struct {
	engine *engine.Engine
	clock  *logClock
	// plan is that of every user.
	plan string
	// request is filled in anew for each entry.
	request http.Request
	// judged has, for a route's limits, the part that a log can judge.
	judged map[*rules.RoutePolicies]stages
	doubts doubts
}

type stages struct{ before, after []rules.Binding }

func newPlayer(e *engine.Engine, clock *logClock, plan string) *player {
	return &player{
		engine:  e,
		clock:   clock,
		plan:    plan,
		request: http.Request{URL: &url.URL{}, Header: http.Header{}},
		judged:  map[*rules.RoutePolicies]stages{},
	}
}

// play decides one entry, and writes what became of it over res.
func (p *player) play(e *accesslog.Entry, res *result) error {
	p.clock.now = max(p.clock.now, e.Time)
	set := p.engine.Rules()
	r := p.requestOf(e)
	limits := set.ByPath(route.MethodOf(e.Method), "", r.URL, "")
	req := decide.Request{Context: context.Background(), Rules: set, Message: httpmessage.Of(r), Endpoint: limits.Endpoint}

	*res = result{now: p.clock.now, status: e.Status, route: limits.Endpoint.Label, checks: res.checks[:0]}
	if e.Named {
		res.host = e.Peer
		req.Addr = addressFor(e.Peer)
	} else if err := req.ReadAddress(p.engine.Log); err != nil {
		return err
	}
	res.address = req.Addr
	p.doubts.add(e, req.Addr, &set.Resolver.Proxies)
	// Servers log the name in a request's credentials even if they were wrong.
	if e.Status != http.StatusUnauthorized {
		res.user = e.User
	}
	return p.decide(&req, p.stagesOf(limits), res)
}

func (p *player) requestOf(e *accesslog.Entry) *http.Request {
	r := &p.request
	r.Method = e.Method
	r.RemoteAddr = e.Peer
	r.URL.Path = e.Path
	r.URL.RawPath = e.RawPath
	r.URL.RawQuery = e.Query
	clear(r.Header)
	if e.Forwarded != "" {
		r.Header[forwardedHeader] = []string{e.Forwarded}
	}
	return r
}

func (p *player) decide(req *decide.Request, judged stages, res *result) error {
	var decided decide.Result
	if err := p.stage(req, judged.before, &decided); err != nil {
		return err
	}
	if decided.Allows() && res.user != "" {
		req.Identify(api.Identity{ID: res.user, Plan: p.plan})
		if err := p.stage(req, judged.after, &decided); err != nil {
			return err
		}
	}
	res.rejected = !decided.Allows()
	res.checks = decided.AppendTo(res.checks)

	status := res.status
	if res.rejected {
		status = http.StatusTooManyRequests
	}
	if status != 0 { // as in a server, a hang-up or an upgrade gets no refund
		decided.Receipt.RefundByStatus(req.Context, status)
	}
	decided.Receipt.Release(decide.AllHeld)
	return nil
}

func (p *player) stage(req *decide.Request, bindings []rules.Binding, result *decide.Result) error {
	req.ReadParams(bindings, func(b *rules.Binding, name string) string {
		return message.PathParam(p.request.URL, "", b.Endpoint.Pattern, name)
	})
	return p.engine.Decide(req, bindings, result, nil)
}

func (p *player) stagesOf(limits *rules.RoutePolicies) stages {
	if s, known := p.judged[limits]; known {
		return s
	}
	// A path with several readings has limits of its own each time, which must not pile up.
	if len(p.judged) > 4*len(p.engine.Rules().Rules) {
		clear(p.judged)
	}
	s := stages{before: judgeable(limits.Before), after: judgeable(limits.After)}
	p.judged[limits] = s
	return s
}

func judgeable(bindings []rules.Binding) []rules.Binding {
	return slices.DeleteFunc(slices.Clone(bindings), func(b rules.Binding) bool { return leftOut(b.Policy) != "" })
}
