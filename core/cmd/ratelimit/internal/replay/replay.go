// Package replay runs an access log through a configuration, on the log's own
// clock and in memory, and reports what would have happened.
package replay

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/fromhttp"
	"github.com/ratelimit/ratelimit/core/internal/deciding/route"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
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

// player takes entries through both stages, as a service's middlewares would.
type player struct {
	engine  *decide.Engine
	rules   *rules.Set
	plan    string
	clock   logClock
	request http.Request
	// judged has, for a route's limits, the part that a log can judge.
	judged  map[*rules.RouteLimits]stages
	results *pipe[result]
	result  *result // of the request under way
	doubts  doubts
	err     error
}

type stages struct{ before, after []rules.Binding }

// Run replays the logs, with every user on one plan.
func Run(cfg core.Config, plan string, logs []accesslog.Source, format accesslog.Format) (*Report, error) {
	p := &player{plan: plan, request: http.Request{URL: &url.URL{}, Header: http.Header{}}, judged: map[*rules.RouteLimits]stages{}}
	cfg.Store, cfg.ClientIPHeader = memstore.Store{MaxKeys: maxKeys}, "X-Forwarded-For"
	// The log has only X-Forwarded-For, in which not everyone can be trusted.
	cfg.TrustedProxies = slices.DeleteFunc(slices.Clone(cfg.TrustedProxies), func(proxy string) bool { return strings.HasSuffix(proxy, "/0") })
	checked, err := core.New(cfg)
	if err != nil {
		return nil, err
	}
	p.rules = (*decide.Engine)(checked).Rules()
	if p.engine, err = decide.New(p.rules, decide.Options{Clock: &p.clock, Logger: slog.New(slog.DiscardHandler), Observer: decide.Observer{Decision: p.observe}}); err != nil {
		return nil, err
	}

	tally := newTally(p.rules.Spec.IPv6Prefix)
	p.results = newPipe(tally.add)
	entries := newPipe(p.play)
	summary, err := accesslog.Read(logs, format, func(e *accesslog.Entry) { *entries.next() = *e })
	entries.close()
	p.results.close()
	if err = errors.Join(err, p.err); err != nil {
		return nil, err
	}
	report := tally.report(summary, caveatsOf(p.rules))
	report.Notes = p.doubts.notes(report.Requests, &summary)
	for policy := range p.rules.Policies() {
		if len(policy.Spec.CountStatus) > 0 && report.Logged429 > 0 && !policy.Counts(http.StatusTooManyRequests) {
			report.NotJudged = append(report.NotJudged, Caveat{Policy: policy.Name,
				Reason: "in part: a log does not show what its requests with status 429 would have got, so they are not counted"})
		}
	}
	return report, nil
}

func (p *player) play(e *accesslog.Entry) {
	p.clock.now = max(p.clock.now, e.Time)
	r := &p.request
	r.Method, r.RemoteAddr, r.URL.Path, r.URL.RawPath, r.URL.RawQuery = e.Method, e.Peer, e.Path, e.RawPath, e.Query
	if clear(r.Header); e.Forwarded != "" {
		r.Header["X-Forwarded-For"] = []string{e.Forwarded}
	}
	limits := p.rules.ByPath(route.MethodOf(e.Method), "", r.URL, "")
	c := decide.Client{Context: context.Background(), Rules: p.rules, HTTP: r, Endpoint: limits.Endpoint, Mode: decide.Replaying}
	if e.Named {
		c.Addr = addressFor(e.Peer)
	} else {
		_ = fromhttp.Address(&c, p.engine.Log()) // a file has no ClientIP, which alone can fail
	}
	p.doubts.add(e, c.Addr, &p.rules.Resolver.Proxies)

	res := p.results.next()
	p.result, *res = res, result{now: p.clock.now, status: e.Status, address: c.Addr, route: limits.Endpoint.Label, events: res.events[:0]}
	if e.Named {
		res.host = e.Peer
	}
	// Servers log the name in a request's credentials even if they were wrong.
	if e.Status != http.StatusUnauthorized {
		res.user = e.User
	}

	var d decide.Decision
	lookup := func(b rules.Binding, part key.Part) string { return fromhttp.ValueByPath(r, "", b.Endpoint, part) }
	judged, status := p.stagesOf(limits), e.Status
	err := p.engine.Decide(store.Take, &c, judged.before, lookup, &d)
	if err == nil && d.Allows() && res.user != "" {
		c.Identity, c.Identified, c.ExemptIdentity = rules.Identity{ID: res.user, Plan: p.plan}, true, p.rules.ExemptIdentities[res.user]
		err = p.engine.Decide(store.Take, &c, judged.after, lookup, &d)
	}
	if res.rejected = !d.Allows(); res.rejected {
		status = http.StatusTooManyRequests
	}
	if d.Receipt().RefundByStatus(status); err != nil {
		p.err = err
	}
}

func (p *player) stagesOf(limits *rules.RouteLimits) stages {
	s, known := p.judged[limits]
	if known {
		return s
	}
	unjudged := func(b rules.Binding) bool { return leftOut(p.rules, b.Policy) != "" }
	s = stages{slices.DeleteFunc(slices.Clone(limits.Before), unjudged), slices.DeleteFunc(slices.Clone(limits.After), unjudged)}
	if len(p.judged) > 4*len(p.rules.Rules) { // a path with several readings has limits of its own each time
		clear(p.judged)
	}
	p.judged[limits] = s
	return s
}

func (p *player) observe(e decide.Event) { p.result.events = append(p.result.events, e.Check) }
