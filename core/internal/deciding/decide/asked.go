package decide

import (
	"slices"
	"sync"
	"time"
)

const (
	// askAgainAfter is how long it can go unnoticed that a claim is free again, as after a
	// reset on another server, if the request that crosses the share is lost too.
	askAgainAfter = time.Minute
	// maxAsked is the number of counters at which askedClaims starts afresh.
	maxAsked = 100_000
)

// askedClaims remembers which claims this process has asked for lately. That spares most
// requests above a share a second call to the store. The zero value is empty.
type askedClaims struct {
	mu       sync.Mutex
	counters map[uint64]askedFor
}

// askedFor says that all claims up to a share of a capacity have been asked for, and if
// refused also that of the whole.
type askedFor struct {
	percent  int
	refused  bool
	capacity int64
	until    int64
}

// mayBeNews reports whether a finding is worth a call to the store.
//
// A request that takes the use to a further percent always is. That keeps the claims' use up
// to date, by which they tell whether a higher limit has put it below their share.
func (a *askedClaims) mayBeNews(f *finding) bool {
	shares := f.shares()
	if len(shares) == 0 {
		a.forget(f.hash)
		return false
	}
	if f.percentOf(f.use-f.own) < f.percentOf(f.use) {
		return true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	last := a.counters[f.hash]
	current := f.now < last.until && last.capacity == f.tier.Rule.Capacity
	isNew := func(share int) bool { return share > last.percent && (share != whole || !last.refused) }
	return !current || slices.ContainsFunc(shares, isNew)
}

// remember notes that the claims of a finding are being asked for. rest is what is left of their period.
func (a *askedClaims) remember(f *finding, rest int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.counters == nil || len(a.counters) >= maxAsked {
		a.counters = map[uint64]askedFor{}
	}
	until := f.now + min(rest, askAgainAfter.Microseconds())
	a.counters[f.hash] = askedFor{percent: f.percentOf(f.use), refused: f.refused, capacity: f.tier.Rule.Capacity, until: until}
}

func (a *askedClaims) forget(hash uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.counters, hash)
}
