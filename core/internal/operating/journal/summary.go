package journal

import (
	"cmp"
	"slices"
)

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
		requests, takes := j.countsIn(Request, period), j.countsIn(Take, period)
		s.Requests.add(requests)
		s.Takes.add(takes)
		s.Minutes[i].add(requests)
		s.Minutes[i].add(takes)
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

// countsIn returns the counts of one minute.
func (j *Journal) countsIn(kind Kind, period int64) Counts {
	c := Counts{Rejected: j.rejected[kind][period%Minutes].in(period)}
	for stripe := range stripes {
		cell := j.admitted[kind][stripe][period%Minutes].Load()
		c.Admitted += count{period: int64(cell >> 32), n: int64(uint32(cell))}.in(period)
	}
	if kind == Request {
		c.Admitted = max(c.Admitted-j.undone[period%Minutes].in(period), 0)
	}
	return c
}

func (c *Counts) add(more Counts) {
	c.Admitted += more.Admitted
	c.Rejected += more.Rejected
}
