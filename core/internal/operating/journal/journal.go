// Package journal remembers what one process has admitted and rejected in the last
// hour, in bounded memory.
package journal

import (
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
	// admitted is written by every request, so it has no lock, and is spread over stripes.
	// Each cell has its minute's number in the upper 32 bits, and its count in the lower.
	admitted [kinds][stripes][Minutes]atomic.Uint64

	mu       sync.Mutex
	rejected [kinds][Minutes]count
	// undone is the rejected requests that an earlier middleware had admitted.
	undone [Minutes]count
	// ring has the latest rejections, and next is the index to write over.
	ring    [latest]Rejection
	next    int
	clients map[Client]*tally
}

// Kind is where a decision was asked for.
type Kind uint8

// The kinds.
const (
	Request Kind = iota // in a middleware
	Take                // by Take or Wait
	kinds
)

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
	last      Rejection
	ringIndex int
	counts    [slicesPerHour]count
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

// Admitted counts a request at the time of its check, which may be zero. hash spreads the writers.
func (j *Journal) Admitted(kind Kind, now int64, hash uint64) {
	if now == 0 {
		now = j.now()
	}
	period := uint64(now / minute)
	cell := &j.admitted[kind][hash%stripes][period%Minutes]
	for {
		// A cell that still has an earlier hour's minute starts again at one.
		value := cell.Add(1)
		if value>>32 == period || cell.CompareAndSwap(value, period<<32|1) {
			return
		}
	}
}

// Rejected notes a rejection. admittedBefore says that the request was counted as admitted.
func (j *Journal) Rejected(kind Kind, r Rejection, admittedBefore bool) {
	now := j.now()
	r.Time = time.UnixMicro(now)
	r.Identity = clip(r.Identity)
	r.Plan = clip(r.Plan)
	r.Attr = clip(r.Attr)

	j.mu.Lock()
	defer j.mu.Unlock()
	period := now / minute
	j.rejected[kind][period%Minutes].add(period)
	if admittedBefore {
		j.undone[period%Minutes].add(period)
	}
	t := j.tallyOf(r.Client, now)
	if last := &j.ring[t.ringIndex]; r.repeats(last) {
		r.Repeats = last.Repeats + 1
	} else {
		t.ringIndex = j.next
		j.next = (j.next + 1) % latest
	}
	j.ring[t.ringIndex] = r
	t.last = r
	t.counts[now/slice%slicesPerHour].add(now / slice)
}

func (r *Rejection) repeats(last *Rejection) bool {
	alike := last.Client == r.Client && last.Policy == r.Policy && last.Route == r.Route && last.Why == r.Why
	return alike && r.Time.Sub(last.Time) < time.Minute
}

// tallyOf returns a client's tally, which it adds if need be.
func (j *Journal) tallyOf(c Client, now int64) *tally {
	who := Client{Identity: c.Identity}
	if who.Identity == "" {
		who = Client{IP: c.IP, Attr: c.Attr}
	}
	if j.clients[who] == nil {
		if len(j.clients) == 2*maxClients {
			j.forget(now)
		}
		j.clients[who] = new(tally)
	}
	return j.clients[who]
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
