package journal

import (
	"net/netip"
	"slices"
)

// Listed is the most that each list of a Summary has.
const Listed = 50

// Counts is what became of some requests.
type Counts struct {
	Admitted int64 `json:"admitted"`
	Rejected int64 `json:"rejected"`
}

// Add adds more.
func (c *Counts) Add(more Counts) {
	c.Admitted += more.Admitted
	c.Rejected += more.Rejected
}

// Offender is a client with its latest rejection.
type Offender struct {
	Rejection
	Rejected int64 `json:"rejected"`
}

// Heavy is an address, a network or an identity, with an estimate of its admitted requests.
type Heavy struct {
	Name     string `json:"name"`
	Admitted int64  `json:"admitted"`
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
	// Bans are the latest of BanCount.
	Bans     []Rejection `json:"bans"`
	BanCount int         `json:"banCount"`

	Addresses  []Heavy `json:"addresses"`
	Networks   []Heavy `json:"networks"`
	Identities []Heavy `json:"identities"`
}

// Summary returns the last hour.
func (j *Journal) Summary() (s Summary) {
	now := j.now()
	j.mu.Lock()
	defer j.mu.Unlock()
	for i := range s.Minutes {
		period := max(now/minute-Minutes+1+int64(i), 0)
		requests, takes := j.countsIn(Request, period), j.countsIn(Take, period)
		s.Requests.Add(requests)
		s.Takes.Add(takes)
		s.Minutes[i].Add(requests)
		s.Minutes[i].Add(takes)
	}

	s.Clients = []Offender{}
	for _, client := range First(j.clients.all(now), Listed) {
		if len(client.value) > 0 {
			s.Clients = append(s.Clients, Offender{*slices.MinFunc(client.value, latestFirst), client.total})
		}
	}
	tooOld := func(r *Rejection) bool { return r.Time.UnixMicro() <= now-Minutes*minute }
	s.Latest = copiesOf(First(slices.DeleteFunc(j.kept(), tooOld), Listed))

	s.Bans = First(j.standingBans(now), Listed)
	s.BanCount = len(j.bans)

	s.Addresses = heaviest(&j.addresses, now, nameOfRange)
	s.Networks = heaviest(&j.networks, now, nameOfRange)
	s.Identities = heaviest(&j.identities, now, func(id string) string { return id })
	return s
}

// First returns at most n of a list.
func First[T any](list []T, n int) []T { return list[:min(len(list), n)] }

func heaviest[K comparable](r *ranking[K, struct{}], now int64, name func(K) string) []Heavy {
	list := []Heavy{}
	for _, heavy := range First(r.all(now), Listed) {
		list = append(list, Heavy{name(heavy.key), heavy.total})
	}
	return list
}

func nameOfRange(r netip.Prefix) string {
	if r.IsSingleIP() {
		return r.Addr().String()
	}
	return r.String()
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
