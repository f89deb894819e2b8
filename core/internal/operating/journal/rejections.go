package journal

import (
	"hash/maphash"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"
)

const (
	// maxPerClient is how many different rejections of one client are kept.
	maxPerClient = 8
	// maxText is as long as the name in an override can be. All a client's attributes get that much together.
	maxText = 1024
)

// Client is who was rejected.
type Client struct {
	IP       netip.Addr        `json:"ip,omitzero"`
	Identity string            `json:"identity,omitempty"`
	Plan     string            `json:"plan,omitempty"`
	Attrs    map[string]string `json:"attrs,omitempty"`
	// Anchor is as period.ParseAnchor reads it.
	Anchor string `json:"anchor,omitempty"`
}

// Bounded returns a copy that shares no memory with the request, and is of limited size.
func (c Client) Bounded() Client {
	bounded := Client{IP: c.IP, Identity: clip(c.Identity), Plan: clip(c.Plan), Anchor: c.Anchor}
	room := maxText
	for _, name := range slices.Sorted(maps.Keys(c.Attrs)) {
		value := c.Attrs[name]
		if value == "" || len(name)+len(value) > room {
			continue
		}
		room -= len(name) + len(value)
		if bounded.Attrs == nil {
			bounded.Attrs = map[string]string{}
		}
		bounded.Attrs[clip(name)] = clip(value)
	}
	return bounded
}

// clip copies a client's text, which may be a part of something much larger.
func clip(text string) string { return strings.Clone(text[:min(len(text), maxText)]) }

// Counter is the means to read and reset the counter that has rejected a request. It holds the
// client's key, which may be a secret, so it never leaves this process.
type Counter interface {
	// PublicID is the same in every process, and does not give the key away.
	PublicID() string
}

// Rejection is a client's latest by one counter on one route.
type Rejection struct {
	Client
	Time time.Time `json:"time"`
	// Until is when the client was told that it could come back.
	Until  time.Time `json:"until"`
	Policy string    `json:"policy"`
	Route  string    `json:"route"`
	Why    string    `json:"why"`
	// Repeats is how many alike came before it. They take one line, so that a flood hides no other client.
	Repeats int64 `json:"repeats"`

	// CounterID is empty if no counter was the cause, as with a block.
	CounterID string `json:"counter,omitempty"`
	// Key is the counter's, for a person to read. Shared says that other clients spend it too.
	Key    []string `json:"key,omitempty"`
	Shared bool     `json:"shared,omitempty"`
	Rate   string   `json:"rate,omitempty"`
	// Slots says that it counts requests under way, which no reset ends.
	Slots bool `json:"slots,omitempty"`
	// Local says that the count was the server's own, in an outage.
	Local bool `json:"local,omitempty"`
	// Cleared says that an operator has reset the counter since.
	Cleared bool `json:"cleared,omitempty"`
	// Server names the one that has rejected it, in a summary of several.
	Server string `json:"server,omitempty"`

	// Counter is nil in another server's rejection.
	Counter Counter `json:"-"`
	hash    uint64
}

// Stands reports whether the counter is known to reject the client at some time.
func (r *Rejection) Stands(now time.Time) bool {
	return r.CounterID != "" && !r.Cleared && r.Until.After(now)
}

// Event is a rejection, in as much as it takes to tell whether it is like an earlier one.
type Event struct {
	Kind Kind
	// AdmittedBefore says that the request was counted as admitted.
	AdmittedBefore bool

	IP             netip.Addr
	Identity, Plan string
	// Hash is the counter's.
	Hash       uint64
	Route, Why string
	Rate       string
	Wait       time.Duration
	Banned     bool
}

// who tells clients apart: by identity, or else by address, or else by counter.
type who struct {
	ip   netip.Addr
	hash uint64
}

var seed = maphash.MakeSeed()

func (e *Event) who() who {
	switch {
	case e.Identity != "":
		return who{hash: maphash.String(seed, e.Identity)}
	case e.IP.IsValid():
		return who{ip: e.IP}
	default:
		return who{hash: e.Hash}
	}
}

func (e *Event) repeats(r *Rejection) bool {
	sameClient := r.IP == e.IP && r.Plan == e.Plan
	return sameClient && r.hash == e.Hash && r.Route == e.Route && r.Why == e.Why
}

// Rejected counts a rejection. If it is unlike those that are kept, it returns false, and Keep should follow.
func (j *Journal) Rejected(e *Event) (known bool) {
	now := j.now()
	j.mu.Lock()
	defer j.mu.Unlock()
	period := now / minute
	j.rejected[e.Kind][period%Minutes].add(period, 1)
	if e.AdmittedBefore {
		j.undone[period%Minutes].add(period, 1)
	}
	kept := *j.clients.add(e.who(), 1, now)
	i := slices.IndexFunc(kept, e.repeats)
	if i >= 0 {
		kept[i].Repeats++
		j.update(kept[i], e, now)
	}
	return i >= 0
}

// Keep adds the whole of a rejection that Rejected has counted.
func (j *Journal) Keep(e *Event, r *Rejection) {
	now := j.now()
	r.hash = e.Hash
	r.Route = e.Route
	r.Why = e.Why
	j.mu.Lock()
	defer j.mu.Unlock()
	kept := j.clients.add(e.who(), 0, now)
	if i := slices.IndexFunc(*kept, e.repeats); i >= 0 { // a parallel request was quicker
		(*kept)[i].Repeats++
		return
	}
	j.update(r, e, now)
	if len(*kept) == maxPerClient {
		*kept = slices.SortedFunc(slices.Values(*kept), latestFirst)[:maxPerClient-1]
	}
	*kept = append(*kept, r)
}

func latestFirst(a, b *Rejection) int { return b.Time.Compare(a.Time) }

func (j *Journal) update(r *Rejection, e *Event, now int64) {
	if now-r.Time.UnixMicro() > Minutes*minute {
		r.Repeats = 0
	}
	r.Time = time.UnixMicro(now)
	r.Until = r.Time.Add(e.Wait)
	r.Rate = e.Rate // a reload or an override may have changed it
	r.Cleared = false
	if e.Banned && r.Counter != nil {
		j.keepBan(r)
	}
}

// Kept returns the rejections that match, the latest first. They include the bans from before the last hour.
func (j *Journal) Kept(match func(*Rejection) bool) []Rejection {
	j.mu.Lock()
	defer j.mu.Unlock()
	return copiesOf(slices.DeleteFunc(j.kept(), func(r *Rejection) bool { return !match(r) }))
}

func (j *Journal) kept() []*Rejection {
	all := map[*Rejection]bool{}
	for _, t := range j.clients.tallies {
		for _, r := range t.value {
			all[r] = true
		}
	}
	for _, r := range j.bans {
		all[r] = true
	}
	return slices.SortedFunc(maps.Keys(all), latestFirst)
}

func copiesOf(rejections []*Rejection) []Rejection {
	copies := make([]Rejection, len(rejections))
	for i, r := range rejections {
		copies[i] = *r
	}
	return copies
}

// Cleared notes that the counters with these IDs have been reset.
func (j *Journal) Cleared(counterIDs []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, r := range j.kept() {
		r.Cleared = r.Cleared || slices.Contains(counterIDs, r.CounterID)
	}
}
