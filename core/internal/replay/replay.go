// Package replay runs an access log through a configuration, on the log's own
// clock and in memory, and reports what would have happened.
package replay

import (
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/accesslog"
	"github.com/ratelimit/ratelimit/core/memstore"
)

// maxKeys is high enough that no eviction bends the result.
const maxKeys = 50_000_000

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
	tally         *tally
	err           error
}

// Run replays the logs, with every user on one plan.
func Run(cfg core.Config, plan string, logs []accesslog.Source) (*Report, error) {
	p := &player{tally: newTally(), request: http.Request{URL: &url.URL{}, Header: http.Header{}}, identity: core.Identity{Plan: plan}}
	p.route = core.Route{Pattern: func() string { return "" }, Identity: func() core.Identity { return p.identity }}
	cfg.Store, cfg.Clock, cfg.Logger = memstore.Store{MaxKeys: maxKeys}, &p.clock, slog.New(slog.DiscardHandler)
	cfg.Headers, cfg.ClientIPHeader, cfg.Observer = core.HeadersNone, "X-Forwarded-For", core.Observer{Decision: p.tally.decided}
	// The log has only X-Forwarded-For, in which not everyone can be trusted.
	cfg.TrustedProxies = slices.DeleteFunc(slices.Clone(cfg.TrustedProxies), func(proxy string) bool { return strings.HasSuffix(proxy, "/0") })
	doubts := restrict(&cfg)
	var err error
	if p.engine, err = core.New(cfg); err != nil {
		return nil, err
	}
	defer p.engine.Close()
	p.before, p.tally.ipv6Prefix = p.engine.BeforeAuth(), p.engine.Config().IPv6Prefix

	summary, err := accesslog.Read(logs, p.play)
	if err = errors.Join(err, p.err); err != nil {
		return nil, err
	}
	return p.tally.report(summary, doubts), nil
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
	if p.identity.ID != "" && p.after == nil { // a second stage costs time, and most logs have no users
		p.after = p.engine.AfterAuth(true)
	}

	p.tally.begin(e, p.clock.now)
	first, status := p.begin(p.before, r), e.Status
	rejected := first.Rejection != nil
	if !rejected && p.identity.ID != "" {
		second := p.begin(p.after, first.Request)
		if rejected = second.Rejection != nil; rejected {
			status = http.StatusTooManyRequests
		}
		end(second, status)
	}
	end(first, status)
	p.tally.end(p.identity.ID, rejected, func() netip.Addr { return p.engine.ClientIP(first.Request) })
}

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

// Doubt is a policy that a log cannot judge, or only in part.
type Doubt struct {
	Policy string `json:"policy"`
	Reason string `json:"reason"`
	// needsUsers says that the doubt holds only for a log without any.
	needsUsers bool
}

// restrict makes the policies skip what a log does not show, rather than fall
// back to the address and report rejections that would not happen.
func restrict(cfg *core.Config) (doubts []Doubt) {
	for _, name := range slices.Sorted(maps.Keys(cfg.Limiters)) {
		doubts = append(doubts, Doubt{Policy: name, Reason: "left out: it is an own limiter"})
	}
	edit := func(name string, p core.Policy) core.Policy {
		if doubt := restrictPolicy(&p, cfg.Algorithms); doubt.Reason != "" {
			doubt.Policy = name
			doubts = append(doubts, doubt)
		}
		return p
	}
	editList := func(site string, list core.List) core.List {
		list = slices.Clone(list)
		for i, p := range list {
			if cfg.Limiters[p.Use] == nil && cfg.Policies[p.Use].Rate == "" {
				list[i] = edit(strings.TrimSpace(p.Name+" "+p.Use+p.Rate)+" in "+site, p)
			}
		}
		return list
	}
	cfg.Policies, cfg.Routes, cfg.Default = maps.Clone(cfg.Policies), maps.Clone(cfg.Routes), editList("default", cfg.Default)
	for _, name := range slices.Sorted(maps.Keys(cfg.Policies)) {
		cfg.Policies[name] = edit(name, cfg.Policies[name])
	}
	for _, rule := range slices.Sorted(maps.Keys(cfg.Routes)) {
		cfg.Routes[rule] = editList(rule, cfg.Routes[rule])
	}
	return doubts
}

func restrictPolicy(p *core.Policy, custom []*algorithm.Algorithm) (doubt Doubt) {
	keyedBy := func(kind string) bool {
		return slices.ContainsFunc(p.Key, func(part string) bool { return strings.HasPrefix(strings.ToLower(part), kind) })
	}
	switch {
	case keyedBy("header"), keyedBy("attr"):
		doubt.Reason = "left out: a log does not show its key, " + strings.Join(p.Key, ", ")
	case slices.ContainsFunc(custom, func(a *algorithm.Algorithm) bool { return strings.EqualFold(a.Name, p.Algorithm) }):
		doubt.Reason = "left out: its algorithm is a custom one"
	}
	if doubt.Reason != "" {
		p.SkipFunc = func(core.Request) bool { return true }
		return doubt
	}
	if keyedBy("identity") || len(p.Plans) > 0 || strings.EqualFold(string(p.Stage), string(core.AfterAuth)) {
		p.SkipFunc = func(r core.Request) bool { return r.Identity.ID == "" }
		doubt = Doubt{Reason: "left out: it comes after authentication, and no line names a user", needsUsers: true}
	}
	switch {
	case p.Settle:
		return Doubt{Reason: "in part: a log does not show real costs, so each request pays the estimate"}
	case len(p.Plans) > 0:
		return Doubt{Reason: "in part: a log does not show plans, so every user has the one of --plan, and lines without a user are left out"}
	}
	return doubt
}
