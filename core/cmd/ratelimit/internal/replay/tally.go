package replay

import (
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// Count is a number of requests, and how many of them were rejected.
type Count struct {
	Requests int `json:"requests"`
	Rejected int `json:"rejected"`
}

func (c *Count) add(rejected bool) {
	c.Requests++
	if rejected {
		c.Rejected++
	}
}

// tally adds up the results. Its memory follows the clients and the
// policies, and never the lines.
type tally struct {
	ipv6Prefix int

	total        Count
	logged429    int
	from, now    int64
	sawUser      bool
	timeline     timeline
	policies     map[*rules.Policy]*policyTally
	routes       map[string]*Count
	users, hosts map[string]*clientTally
	addresses    map[netip.Addr]*clientTally
}

type clientTally struct {
	Count
	// refused is nil until a policy refuses a request of the client's, even if only in shadow.
	refused *refusals
}

type refusals struct {
	first, last int64
	// inShadow is the requests that only a shadow would have rejected.
	inShadow int
	byPolicy map[*rules.Policy]int
}

func (c *clientTally) addResult(r *result) {
	c.add(r.rejected)
	refused := false
	for i := range r.checks {
		if ch := &r.checks[i]; ch.Refuses() {
			if c.refused == nil {
				c.refused = &refusals{first: r.now, byPolicy: map[*rules.Policy]int{}}
			}
			c.refused.last = r.now
			c.refused.byPolicy[ch.Tier.Policy]++
			refused = true
		}
	}
	if refused && !r.rejected {
		c.refused.inShadow++
	}
}

// result is what became of one request.
type result struct {
	now      int64
	status   int
	rejected bool
	checks   []decide.Check
	route    string
	// The client is the user, or else the host, or else the address.
	user, host string
	address    netip.Addr
}

type policyTally struct {
	name   string
	routes map[string]*Count
	// window measures demand, with no limit to hold it back.
	window algorithm.Rule
	limit  int64
	shadow bool
	// bans is how many began, and banned the further requests that they rejected.
	bans, banned int
	clients      map[uint64]*demand
}

type demand struct {
	window algorithm.Record
	peak   int64
}

func newTally(ipv6Prefix int) *tally {
	return &tally{
		ipv6Prefix: ipv6Prefix,
		policies:   map[*rules.Policy]*policyTally{},
		routes:     map[string]*Count{},
		users:      map[string]*clientTally{},
		hosts:      map[string]*clientTally{},
		addresses:  map[netip.Addr]*clientTally{},
	}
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

func (t *tally) add(r *result) {
	t.now = r.now
	if t.from == 0 {
		t.from = r.now
	}
	if r.status == http.StatusTooManyRequests {
		t.logged429++
	}
	t.total.add(r.rejected)
	t.timeline.add(t.now/time.Second.Microseconds(), r.rejected)
	t.sawUser = t.sawUser || r.user != ""
	for i := range r.checks {
		t.addCheck(&r.checks[i], r.route, r.status)
	}
	at(t.routes, r.route).add(r.rejected)
	t.client(r).addResult(r)
}

func (t *tally) client(r *result) *clientTally {
	switch count := t.users[r.user]; {
	case count != nil:
		return count
	case r.user != "":
		return at(t.users, strings.Clone(r.user)) // or the key keeps its whole line
	case r.host != "":
		return at(t.hosts, strings.Clone(r.host))
	case r.address.Is6():
		return at(t.addresses, netip.PrefixFrom(r.address, t.ipv6Prefix).Masked().Addr())
	default:
		return at(t.addresses, r.address)
	}
}

func (t *tally) addCheck(ch *decide.Check, route string, status int) {
	policy := ch.Tier.Policy
	p := t.policies[policy]
	if p == nil {
		p = newPolicyTally(ch.Tier)
		t.policies[policy] = p
	}
	at(p.routes, route).add(ch.Refuses())
	if ch.StartedBan {
		p.bans++
	} else if ch.Banned {
		p.banned++
	}
	client := at(p.clients, ch.Hash)
	if calendar := ch.Tier.Calendar; calendar != nil && t.now >= p.window.Ends[1] {
		p.window.Ends = calendar.Ends(t.now, time.Time{}) // a log shows no anchors
	}
	if policy.Counts(status) {
		step := algorithm.FixedWindow.Step(&p.window, algorithm.State{Record: client.window}, t.now, ch.Cost)
		client.window = step.State.Record
		client.peak = max(client.peak, client.window.Count)
	}
}

func newPolicyTally(t *rules.Tier) *policyTally {
	return &policyTally{
		name:    t.Policy.Name,
		limit:   t.Rule.Limit,
		shadow:  t.Policy.Shadow,
		window:  algorithm.Rule{Soft: true, Interval: t.Rule.Interval, Align: t.Rule.Align},
		routes:  map[string]*Count{},
		clients: map[uint64]*demand{},
	}
}
