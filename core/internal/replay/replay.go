// Package replay runs an access log through a configuration, on the log's own
// clock and in memory, and reports what would have happened.
package replay

import (
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/accesslog"
	"github.com/ratelimit/ratelimit/core/memstore"
)

// maxKeys is the counters that can be live at once before evictions bend the
// result. More would spread a usual log's over more memory, and slow it down.
const maxKeys = 4_000_000

// logClock stands at the latest request.
type logClock struct {
	clockwork.Clock
	now int64
}

func (c *logClock) Now() time.Time { return time.UnixMicro(c.now) }

// blankWriter is a response that nobody reads.
type blankWriter struct{ http.ResponseWriter }

// player sends entries through both stages, as a service's middlewares would.
type player struct {
	engine        *core.Engine
	before, after *core.Stage
	clock         logClock
	request       http.Request
	route         core.Route
	identity      core.Identity
	results       *conveyor[result]
	result        *result // of the request under way
	twoStages     bool
	err           error
}

// Run replays the logs, with every user on one plan.
func Run(cfg core.Config, plan string, logs []accesslog.Source) (*Report, error) {
	p := &player{request: http.Request{URL: &url.URL{}, Header: http.Header{}}, identity: core.Identity{Plan: plan}}
	p.route = core.Route{Pattern: func() string { return "" }, Identity: func() core.Identity { return p.identity }}
	cfg.Store, cfg.Clock, cfg.Logger = memstore.Store{MaxKeys: maxKeys}, &p.clock, slog.New(slog.DiscardHandler)
	cfg.Headers, cfg.ClientIPHeader, cfg.Observer = core.HeadersNone, "X-Forwarded-For", core.Observer{Decision: p.observe}
	// The log has only X-Forwarded-For, in which not everyone can be trusted.
	cfg.TrustedProxies = slices.DeleteFunc(slices.Clone(cfg.TrustedProxies), func(proxy string) bool { return strings.HasSuffix(proxy, "/0") })
	doubts := restrict(&cfg)
	var err error
	if p.engine, err = core.New(cfg); err != nil {
		return nil, err
	}
	defer p.engine.Close()
	p.before, p.twoStages = p.engine.BeforeAuth(), slices.ContainsFunc(doubts, func(d Doubt) bool { return d.afterAuth })

	tally := newTally(p.engine.Config().IPv6Prefix)
	p.results = newConveyor(tally.add)
	entries := newConveyor(p.play)
	summary, err := accesslog.Read(logs, func(e *accesslog.Entry) { *entries.next() = *e })
	entries.close()
	p.results.close()
	if err = errors.Join(err, p.err); err != nil {
		return nil, err
	}
	return tally.report(summary, doubts), nil
}

func (p *player) play(e *accesslog.Entry) {
	p.clock.now = max(p.clock.now, e.Time)
	r := &p.request
	r.Method, r.RemoteAddr, r.URL.Path, r.URL.RawPath, r.URL.RawQuery = e.Method, e.Peer, e.Path, e.RawPath, e.Query
	if clear(r.Header); e.Forwarded != "" {
		r.Header["X-Forwarded-For"] = []string{e.Forwarded}
	}
	// Servers log the name in a request's credentials even if they were wrong.
	if p.identity.ID = e.User; e.Status == http.StatusUnauthorized {
		p.identity.ID = ""
	}
	authenticated := p.identity.ID != "" && p.twoStages
	if authenticated && p.after == nil { // a second stage costs time, and most logs have no users
		p.after = p.engine.AfterAuth(true)
	}

	res := p.results.next()
	p.result, *res = res, result{now: p.clock.now, status: e.Status, user: p.identity.ID, events: res.events[:0]}
	first, status := p.begin(p.before, r), e.Status
	rejected := first.Rejection != nil
	if !rejected && authenticated {
		second := p.begin(p.after, first.Request)
		if rejected = second.Rejection != nil; rejected {
			status = http.StatusTooManyRequests
		}
		end(second, status)
	}
	end(first, status)
	if res.rejected = rejected; len(res.events) > 0 && res.user == "" {
		if res.address = res.events[len(res.events)-1].IP; !res.address.IsValid() {
			res.address = p.engine.ClientIP(first.Request)
		}
	}
}

func (p *player) observe(e core.Event) { p.result.events = append(p.result.events, e) }

func (p *player) begin(stage *core.Stage, r *http.Request) core.Pass {
	pass, err := stage.Begin(blankWriter{}, r, &p.route)
	if err != nil {
		p.err = err
	}
	return pass
}

func end(pass core.Pass, status int) {
	if pass.Ending != nil {
		pass.Ending.End(status)
	}
}
