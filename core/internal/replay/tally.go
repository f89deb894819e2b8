package replay

import (
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/accesslog"
	"github.com/ratelimit/ratelimit/core/internal/rate"
)

// Count is a number of requests, and how many of them were rejected.
type Count struct {
	Requests int `json:"requests"`
	Rejected int `json:"rejected"`
}

func (c *Count) add(rejected bool) {
	if c.Requests++; rejected {
		c.Rejected++
	}
}

// tally adds up the engine's events. Its memory follows the clients and the
// policies, and never the lines.
type tally struct {
	ipv6Prefix int

	total     Count
	logged429 int
	from, now int64
	sawUser   bool
	timeline  timeline
	policies  map[*core.Policy]*policyTally
	routes    map[string]*Count
	users     map[string]*Count
	addresses map[netip.Addr]*Count

	// These describe the request under way.
	status  int
	route   string
	address netip.Addr
}

type policyTally struct {
	name   string
	routes map[string]*Count
	// window measures demand, with no limit to hold it back.
	window  algorithm.Rule
	limit   int64
	shadow  bool
	clients map[uint64]*demand
}

type demand struct {
	window algorithm.Record
	peak   int64
}

func newTally() *tally {
	return &tally{policies: map[*core.Policy]*policyTally{}, routes: map[string]*Count{}, users: map[string]*Count{}, addresses: map[netip.Addr]*Count{}}
}

// at returns the value for a key, which it adds if need be.
func at[K comparable, V any](m map[K]*V, key K) *V {
	value := m[key]
	if value == nil {
		value = new(V)
		m[key] = value
	}
	return value
}

func (t *tally) begin(e *accesslog.Entry, now int64) {
	t.now, t.status, t.route, t.address = now, e.Status, "", netip.Addr{}
	if t.from == 0 {
		t.from = now
	}
	if e.Status == http.StatusTooManyRequests {
		t.logged429++
	}
}

func (t *tally) decided(e core.Event) {
	t.route, t.address = e.Route, e.IP
	if e.Counter == 0 {
		return
	}
	p := t.policies[e.Config]
	if p == nil {
		p = newPolicyTally(&e)
		t.policies[e.Config] = p
	}
	at(p.routes, e.Route).add(e.Outcome != core.Allowed)
	p.shadow = p.shadow || e.Outcome == core.ShadowRejected
	if d := at(p.clients, e.Counter); e.Config.Counts(t.status) {
		d.window = algorithm.FixedWindow.Step(&p.window, algorithm.State{Record: d.window}, t.now, e.Cost).State.Record
		d.peak = max(d.peak, d.window.Count)
	}
}

func newPolicyTally(e *core.Event) *policyTally {
	p := &policyTally{name: e.Policy, limit: e.Limit, shadow: e.Config.Shadow, routes: map[string]*Count{}, clients: map[uint64]*demand{}}
	p.window = algorithm.Rule{Limit: 1e15, Capacity: 1e15, Interval: e.Interval.Microseconds()}
	if e.Config.Align && e.Interval == rate.Month {
		p.window.Align = algorithm.AlignMonth
	} else if e.Config.Align {
		p.window.Align = algorithm.AlignClock
	}
	return p
}

func (t *tally) end(user string, rejected bool, resolve func() netip.Addr) {
	t.total.add(rejected)
	t.timeline.add(t.now/time.Second.Microseconds(), rejected)
	if t.route == "" {
		return // no policy saw it
	}
	at(t.routes, t.route).add(rejected)
	if user != "" {
		if t.sawUser = true; t.users[user] == nil {
			user = strings.Clone(user) // or the key keeps its whole line
		}
		at(t.users, user).add(rejected)
		return
	}
	if !t.address.IsValid() {
		t.address = resolve()
	}
	if t.address.Is6() {
		t.address = netip.PrefixFrom(t.address, t.ipv6Prefix).Masked().Addr()
	}
	at(t.addresses, t.address).add(rejected)
}
