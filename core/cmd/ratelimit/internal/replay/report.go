package replay

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

// Report is the result of a replay. Its text from the log is Printable.
type Report struct {
	// Notes are what puts the figures in doubt.
	Notes []string `json:"notes"`
	Count
	// Logged429 is how many requests the log itself shows as rejected.
	Logged429       int                   `json:"logged429"`
	Unreadable      int                   `json:"unreadable"`
	FirstUnreadable *accesslog.Unreadable `json:"firstUnreadable,omitempty"`
	// Reasons counts the unreadable lines by why they are.
	Reasons map[string]int `json:"unreadableReasons,omitempty"`
	From    time.Time      `json:"from"`
	To      time.Time      `json:"to"`

	Policies []Policy `json:"policies"`
	Routes   []Named  `json:"routes"`
	// Clients are the most affected of ClientCount: users, or else addresses.
	Clients     []Client `json:"clients"`
	ClientCount int      `json:"clientCount"`
	NotJudged   []Caveat `json:"notJudged"`

	timeline timeline
}

// Named is the count of a route or a client.
type Named struct {
	Name string `json:"name"`
	Count
}

// Client is one that a policy has refused, even if only in shadow.
type Client struct {
	Named
	// InShadow is the further requests that a shadow would have rejected.
	InShadow int `json:"inShadow"`
	// Policies are those that have refused it, the most often first.
	Policies []string `json:"policies"`
	// First and Last are the times of that.
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
}

// When says from when to when the client was refused.
func (c Client) When() string {
	first, last := c.First.Format(time.DateTime), c.Last.Format(time.DateTime)
	if first == last {
		return first
	}
	return first + " to " + strings.TrimPrefix(last, c.First.Format(time.DateOnly+" "))
}

// KeepClients drops all but the most affected.
func (r *Report) KeepClients(n int) { r.Clients = r.Clients[:min(len(r.Clients), max(n, 0))] }

// Policy is what one policy saw. A shadow's rejections are those it would make.
type Policy struct {
	Named
	Shadow   bool    `json:"shadow"`
	Limit    int64   `json:"limit"`
	Interval string  `json:"interval"`
	Routes   []Named `json:"routes"`
	Clients  int     `json:"clients"`
	Peak     Peak    `json:"peak"`
	// Bans is how many began, and Banned the further requests that they rejected.
	Bans   int `json:"bans"`
	Banned int `json:"banned"`

	peaks []int64 // one per client, ascending
}

// Peak sums up the clients' peaks. A client's peak is the most units that it
// asked for in one window of the policy's interval, rejected ones included.
type Peak struct {
	Median int64 `json:"median"`
	P99    int64 `json:"p99"`
	Max    int64 `json:"max"`
}

func (t *tally) report(summary accesslog.Summary, caveats []Caveat) *Report {
	r := &Report{
		Count:           t.total,
		Logged429:       t.logged429,
		Unreadable:      summary.Unreadable,
		FirstUnreadable: summary.FirstUnreadable,
		Reasons:         summary.Reasons,
		From:            time.UnixMicro(t.from).UTC(),
		To:              time.UnixMicro(t.now).UTC(),
		Policies:        []Policy{},
		Routes:          ranked(t.routes),
		Clients:         t.mostAffected(),
		NotJudged:       append([]Caveat{}, caveats...),
		timeline:        t.timeline,
	}
	r.ClientCount = len(r.Clients)
	if first := r.FirstUnreadable; first != nil {
		first.File = spell.Printable(first.File)
		first.Text = spell.Printable(first.Text)
	}
	for _, p := range t.policies {
		r.Policies = append(r.Policies, p.report())
	}
	slices.SortFunc(r.Policies, func(a, b Policy) int {
		return cmp.Or(worstFirst(a.Named, b.Named), worstFirst(a.Routes[0], b.Routes[0]))
	})
	return r
}

func (t *tally) mostAffected() []Client {
	affected := []Client{}
	add := func(c *clientTally, name func() string) {
		if c.refused != nil {
			affected = append(affected, c.report(name()))
		}
	}
	for user, c := range t.users {
		add(c, func() string { return "user " + spell.Printable(fmt.Sprintf("%.80s", user)) })
	}
	for host, c := range t.hosts {
		add(c, func() string { return host })
	}
	for address, c := range t.addresses {
		add(c, func() string { return t.nameOf(address) })
	}
	slices.SortFunc(affected, func(a, b Client) int {
		return cmp.Or(cmp.Compare(b.Rejected+b.InShadow, a.Rejected+a.InShadow), worstFirst(a.Named, b.Named))
	})
	return affected
}

func (t *tally) nameOf(address netip.Addr) string {
	switch {
	case !address.IsValid(): // as on a Unix socket
		return "no address"
	case address.Is6():
		return fmt.Sprint(address, "/", t.ipv6Prefix)
	default:
		return address.String()
	}
}

func (c *clientTally) report(name string) Client {
	r := c.refused
	client := Client{Named: Named{name, c.Count}, InShadow: r.inShadow, First: time.UnixMicro(r.first).UTC(), Last: time.UnixMicro(r.last).UTC()}
	oftenFirst := func(a, b *rules.Policy) int { return cmp.Or(r.byPolicy[b]-r.byPolicy[a], cmp.Compare(a.Name, b.Name)) }
	for _, p := range slices.SortedFunc(maps.Keys(r.byPolicy), oftenFirst) {
		name := p.Name
		if p.Shadow {
			name += " (shadow)"
		}
		client.Policies = append(client.Policies, name)
	}
	return client
}

func (p *policyTally) report() Policy {
	r := Policy{
		Named:    Named{Name: p.name},
		Shadow:   p.shadow,
		Limit:    p.limit,
		Interval: rate.SpellInterval(clock.Duration(p.window.Interval)),
		Routes:   ranked(p.routes),
		Clients:  len(p.clients),
		Bans:     p.bans,
		Banned:   p.banned,
	}
	for _, route := range r.Routes {
		r.Requests += route.Requests
		r.Rejected += route.Rejected
	}
	for _, d := range p.clients {
		r.peaks = append(r.peaks, d.peak)
	}
	slices.Sort(r.peaks)
	r.Peak = Peak{r.percentile(50), r.percentile(99), r.percentile(100)}
	return r
}

// percentile goes by the nearest rank.
func (p *Policy) percentile(n int) int64 {
	rank := (len(p.peaks)*n + 99) / 100
	return p.peaks[max(rank, 1)-1]
}

func ranked(counts map[string]*Count) []Named {
	list := []Named{}
	for name, count := range counts {
		list = append(list, Named{name, *count})
	}
	slices.SortFunc(list, worstFirst)
	return list
}

func worstFirst(a, b Named) int {
	return cmp.Or(cmp.Compare(b.Rejected, a.Rejected), cmp.Compare(b.Requests, a.Requests), cmp.Compare(a.Name, b.Name))
}

// Share returns the rejected part, as a percentage.
func (c Count) Share() string {
	return fmt.Sprintf("%.2f%%", 100*float64(c.Rejected)/float64(max(c.Requests, 1)))
}
