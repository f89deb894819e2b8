// Package journal remembers what one process has admitted and rejected in the last
// hour, in bounded memory.
package journal

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Minutes is how far back a journal goes.
	Minutes = 60
	minute  = 60_000_000

	stripes = 8
	latest  = 50
	// Of twice maxClients, the half with the fewest rejections is forgotten.
	maxClients = 1000
	// A client's rejections are counted in slices of the hour.
	slicesPerHour, slice = 6, Minutes / 6 * minute
	maxText              = 256
)

// Journal is safe for concurrent use.
type Journal struct {
	now     func() int64
	Started time.Time
	// admitted has, for requests and for Takes, each minute's number above its count.
	admitted [2][stripes][Minutes]atomic.Uint64

	mu       sync.Mutex
	rejected [2][Minutes]count
	// undone is the rejected requests that an earlier middleware had admitted.
	undone  [Minutes]count
	ring    [latest]Rejection
	next    int
	clients map[Client]*tally
}

// Client is who was rejected: an identity, or else an address.
type Client struct {
	IP       netip.Addr `json:"ip,omitzero"`
	Identity string     `json:"identity,omitempty"`
	Plan     string     `json:"plan,omitempty"`
	Attr     string     `json:"attr,omitempty"`
}

// Rejection is one rejected request.
type Rejection struct {
	Client
	Time   time.Time     `json:"time"`
	Policy string        `json:"policy"`
	Route  string        `json:"route"`
	Why    string        `json:"why"`
	Wait   time.Duration `json:"-"`
	// Repeats is how many alike came before it. They take one line, so that a flood hides no other client.
	Repeats int64 `json:"repeats"`
}

// count is of one period, which it names.
type count struct{ period, n int64 }

func (c *count) add(period int64) {
	if c.period != period {
		*c = count{period: period}
	}
	c.n++
}

func (c count) in(period int64) int64 {
	if c.period != period {
		return 0
	}
	return c.n
}

type tally struct {
	last   Rejection
	line   int // in the ring
	counts [slicesPerHour]count
}

func (t *tally) total(now int64) (n int64) {
	for _, c := range t.counts {
		if c.period > now/slice-slicesPerHour {
			n += c.n
		}
	}
	return n
}

// New returns an empty journal.
func New(now func() int64) *Journal {
	return &Journal{now: now, Started: time.UnixMicro(now()), clients: map[Client]*tally{}}
}

func kind(take bool) int {
	if take {
		return 1
	}
	return 0
}

// Admitted counts a request at the time of its check, which may be zero. hash spreads the writers.
func (j *Journal) Admitted(now int64, hash uint64, take bool) {
	if now == 0 {
		now = j.now()
	}
	period := uint64(now / minute)
	cell := &j.admitted[kind(take)][hash%stripes][period%Minutes]
	if old := cell.Add(1); old>>32 != period && !cell.CompareAndSwap(old, period<<32|1) {
		j.Admitted(now, hash, take)
	}
}

// Rejected notes a rejection. undo says that the request was counted as admitted.
func (j *Journal) Rejected(r *Rejection, undo, take bool) {
	now := j.now()
	r.Time, r.Identity, r.Plan, r.Attr = time.UnixMicro(now), clip(r.Identity), clip(r.Plan), clip(r.Attr)
	who := Client{Identity: r.Identity}
	if who.Identity == "" {
		who.IP, who.Attr = r.IP, r.Attr
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.rejected[kind(take)][now/minute%Minutes].add(now / minute); undo {
		j.undone[now/minute%Minutes].add(now / minute)
	}
	t := j.clients[who]
	if t == nil {
		if len(j.clients) == 2*maxClients {
			j.forget(now)
		}
		t = new(tally)
		j.clients[who] = t
	}
	if old := &j.ring[t.line]; old.Client == r.Client && old.Policy == r.Policy && old.Route == r.Route && old.Why == r.Why && r.Time.Sub(old.Time) < time.Minute {
		r.Repeats = old.Repeats + 1
	} else {
		t.line, j.next = j.next, (j.next+1)%latest
	}
	t.last, j.ring[t.line] = *r, *r
	t.counts[now/slice%slicesPerHour].add(now / slice)
}

// clip copies a client's text, which may be a part of something much larger.
func clip(text string) string { return strings.Clone(text[:min(len(text), maxText)]) }

func (j *Journal) forget(now int64) {
	totals := make([]int64, 0, len(j.clients))
	for _, t := range j.clients {
		totals = append(totals, t.total(now))
	}
	slices.Sort(totals)
	maps.DeleteFunc(j.clients, func(_ Client, t *tally) bool {
		return len(j.clients) > maxClients && t.total(now) <= totals[maxClients]
	})
}

// Counts is what became of some requests.
type Counts struct {
	Admitted int64 `json:"admitted"`
	Rejected int64 `json:"rejected"`
}

// Offender is a client with its latest rejection.
type Offender struct {
	Rejection
	Rejected int64 `json:"rejected"`
}

// Summary is the last hour.
type Summary struct {
	// Requests are those of the middlewares, and Takes the calls of Take and Wait.
	Requests Counts `json:"requests"`
	Takes    Counts `json:"takes"`
	// Minutes has both together, and ends with the present one.
	Minutes [Minutes]Counts `json:"minutes"`
	Clients []Offender      `json:"clients"`
	Latest  []Rejection     `json:"latest"`
}

// Summary returns the last hour, with the clients that were rejected most.
func (j *Journal) Summary(clients int) (s Summary) {
	now := j.now()
	j.mu.Lock()
	defer j.mu.Unlock()
	for i := range s.Minutes {
		period := max(now/minute-Minutes+1+int64(i), 0)
		for k, total := range []*Counts{&s.Requests, &s.Takes} {
			c := Counts{Rejected: j.rejected[k][period%Minutes].in(period)}
			for stripe := range stripes {
				cell := j.admitted[k][stripe][period%Minutes].Load()
				c.Admitted += count{int64(cell >> 32), int64(uint32(cell))}.in(period)
			}
			if k == 0 {
				c.Admitted = max(c.Admitted-j.undone[period%Minutes].in(period), 0)
			}
			for _, sum := range []*Counts{total, &s.Minutes[i]} {
				sum.Admitted, sum.Rejected = sum.Admitted+c.Admitted, sum.Rejected+c.Rejected
			}
		}
	}
	s.Clients, s.Latest = []Offender{}, []Rejection{}
	for _, t := range j.clients {
		if n := t.total(now); n > 0 {
			s.Clients = append(s.Clients, Offender{t.last, n})
		}
	}
	slices.SortFunc(s.Clients, func(a, b Offender) int { return cmp.Or(cmp.Compare(b.Rejected, a.Rejected), b.Time.Compare(a.Time)) })
	s.Clients = s.Clients[:min(len(s.Clients), clients)]
	for i := range latest {
		if r := j.ring[(j.next+latest-1-i)%latest]; r.Time.UnixMicro() > now-Minutes*minute {
			s.Latest = append(s.Latest, r)
		}
	}
	slices.SortStableFunc(s.Latest, func(a, b Rejection) int { return b.Time.Compare(a.Time) })
	return s
}
